-- Wireshark refuses a second protocol of one name, as when a package and a user have both installed this.
local first, ompi = pcall(Proto, "ompi", "Open MPI")
if not first then
  return
end

local fields = {
  type = ProtoField.string("ompi.type", "Header"),
  job = ProtoField.uint32("ompi.job", "Job", base.HEX),
  process = ProtoField.uint32("ompi.process", "Process"),
  communicator = ProtoField.uint32("ompi.communicator", "Communicator"),
  source = ProtoField.int32("ompi.source", "Source rank"),
  destination = ProtoField.int32("ompi.destination", "Destination rank"),
  tag = ProtoField.int32("ompi.tag", "Tag"),
  size = ProtoField.uint64("ompi.size", "Message size"),
  protocol = ProtoField.string("ompi.protocol", "Protocol"),
  synchronous = ProtoField.bool("ompi.synchronous", "Synchronous"),
  assumed = ProtoField.bool("ompi.assumed", "Library assumed to be Open MPI"),
  message = ProtoField.uint64("ompi.message", "Message", base.HEX),
  request = ProtoField.uint64("ompi.request", "Request", base.HEX),
  offset = ProtoField.uint64("ompi.offset", "Offset"),
  data = ProtoField.bytes("ompi.data", "Data"),
}
ompi.fields = fields

local undecoded = ProtoExpert.new("ompi.undecoded", "Not decoded", expert.group.UNDECODED, expert.severity.NOTE)
ompi.experts = {undecoded}

-- What earlier frames have shown. Wireshark visits frames again in any order, so each frame's outcome is kept too.
local processes, hosts, flows, outcomes

function ompi.init()
  processes, hosts, flows, outcomes = {}, {}, {}, {}
end

local function at(header, field) return header(field[1], field[2]) end

local function number(header, field) return at(header, field):le_uint64():tonumber() end

local function add_header(tree, range, name)
  local item = tree:add(ompi, range)
  item:append_text(", " .. name)
  item:add(fields.type, range, name)
  return item
end

local function add_references(item, header, layout)
  for _, name in ipairs({"message", "request", "offset"}) do
    if layout[name] then
      item:add_le(fields[name], at(header, layout[name]))
    end
  end
end

local function add_data(item, tvb, from, to)
  to = math.min(to, tvb:captured_len())
  if from < to then
    item:add(fields.data, tvb(from, to - from))
  end
end

-- Only a message has these fields, and it has them once, so that a filter on them counts messages.
local function add_message(item, m, ranges)
  for _, name in ipairs({"communicator", "source", "destination", "tag", "size", "protocol", "synchronous", "assumed"}) do
    local value = m[name]
    if name == "size" then
      value = UInt64.new(value)
    end
    if value and ranges[name] then
      item:add(fields[name], ranges[name], value)
    elseif value then
      item:add(fields[name], value):set_generated()
    end
  end
  return string.format("%d → %s, tag %d, %.0f bytes, communicator %d, %s%s", m.source, m.destination or "?", m.tag, m.size,
    m.communicator, m.protocol, m.synchronous and ", synchronous" or "")
end

local function tell(pinfo, parts)
  if #parts > 0 then
    pinfo.cols.protocol = "OMPI"
    pinfo.cols.info = table.concat(parts, "; ") .. " "
    pinfo.cols.info:fence()
  end
end

-- Over TCP

local function is_handshake(tvb, offset)
  return tvb:captured_len() - offset >= handshake.size and tvb:raw(offset + handshake.magic_at, #handshake.magic + 1) == handshake.magic .. "\0"
end

local function direction(pinfo, back)
  local ends = {tostring(pinfo.src) .. " " .. pinfo.src_port, tostring(pinfo.dst) .. " " .. pinfo.dst_port}
  return back and ends[2] .. " " .. ends[1] or ends[1] .. " " .. ends[2]
end

-- frame_length returns the length of the frame at an offset, 0 if more bytes must show it, and nil if no frame begins there.
local function frame_length(tvb, offset)
  local have = tvb:captured_len() - offset
  if have < framing.size then
    return 0
  end
  local header = tvb(offset, framing.size)
  local kind, tag, count, size = number(header, framing.type), number(header, framing.tag), number(header, framing.count), number(header, framing.data)
  if kind == framing.send and size < 2 ^ 31 then
    local layout = ob1[tag]
    if layout and (size < layout.size or have > framing.size and tvb(offset + framing.size, 1):uint() ~= tag) then
      return nil
    end
    return framing.size + size
  elseif kind == framing.close and size == 0 then
    return framing.size
  elseif kind ~= framing.put and kind ~= framing.get or count == 0 or count > framing.most_descriptors then
    return nil
  end
  local length = framing.size + count * framing.descriptor_size
  if have < length then
    return 0
  end
  for i = 0, kind == framing.put and count - 1 or -1 do
    length = length + number(tvb(offset + framing.size + i * framing.descriptor_size, framing.descriptor_size), framing.descriptor_length)
  end
  return length < 2 ^ 31 and length or nil
end

local function ob1_message(item, pinfo, header, layout, data, introduced)
  local ranges = {communicator = introduced or at(header, layout.communicator), source = at(header, layout.source), tag = at(header, layout.tag)}
  local m = {communicator = ranges.communicator:le_uint(), source = ranges.source:le_int(), tag = ranges.tag:le_int(), size = data, protocol = layout.starts}
  if layout.length then
    ranges.size, m.size = at(header, layout.length), number(header, layout.length)
  end
  -- Only a synchronous send asks for an acknowledgement of a message that has gone whole.
  if layout == ob1[ob1.rendezvous] and m.size == data then
    m.protocol, m.synchronous = "eager", true
  end
  local from, to = processes[direction(pinfo)], processes[direction(pinfo, true)]
  if m.communicator == 0 and from and to and from.job == to.job and from.process == m.source then
    m.destination = to.process
  end
  return add_message(item, m, ranges)
end

local function dissect_send(tvb, pinfo, tree, offset, stop)
  local range, kind = tvb(offset, math.min(stop, tvb:captured_len()) - offset), number(tvb(offset, framing.size), framing.tag)
  local introduced
  offset = offset + framing.size
  while ob1[kind] and offset + ob1[kind].size <= math.min(stop, tvb:captured_len()) do
    local layout, header = ob1[kind], tvb(offset, ob1[kind].size)
    if math.floor(header(1, 1):uint() / ob1.big_endian) % 2 == 1 then
      break
    end
    offset = offset + layout.size
    if kind == ob1.communicator and not introduced and offset < math.min(stop, tvb:captured_len()) then
      introduced, kind = at(header, layout.communicator), tvb(offset, 1):uint()
    else
      local item = add_header(tree, range, layout.name)
      local summary = layout.starts and ob1_message(item, pinfo, header, layout, stop - offset, introduced) or layout.name
      add_references(item, header, layout)
      add_data(item, tvb, offset, stop)
      return summary
    end
  end
  add_header(tree, range, "other send"):add_proto_expert_info(undecoded, "Not a point-to-point message in this byte order, or cut short")
  return "other send"
end

local function dissect_frame(tvb, pinfo, tree, offset, stop)
  local header = tvb(offset, framing.size)
  local kind = number(header, framing.type)
  if kind == framing.send then
    return dissect_send(tvb, pinfo, tree, offset, stop)
  end
  local name = ({[framing.put] = "put", [framing.get] = "get", [framing.close] = "close"})[kind]
  local item = add_header(tree, tvb(offset, math.min(stop, tvb:captured_len()) - offset), name)
  add_data(item, tvb, offset + framing.size + number(header, framing.count) * framing.descriptor_size, stop)
  return name
end

local function dissect_handshake(tvb, pinfo, tree, offset)
  local header = tvb(offset, handshake.size)
  local item, who = add_header(tree, header, "handshake"), {job = number(header, handshake.job), process = number(header, handshake.process)}
  item:add_le(fields.job, at(header, handshake.job))
  item:add_le(fields.process, at(header, handshake.process))
  processes[direction(pinfo)] = who
  return string.format("handshake of process %d", who.process)
end

function ompi.dissector(tvb, pinfo, tree)
  local offset, parts = 0, {}
  while offset < tvb:captured_len() do
    local length = is_handshake(tvb, offset) and handshake.size or frame_length(tvb, offset)
    local missing = length and offset + length - tvb:reported_len()
    if (length == 0 or length and missing > 0) and pinfo.can_desegment > 0 and tvb:captured_len() == tvb:reported_len() then
      pinfo.desegment_offset, pinfo.desegment_len = offset, length == 0 and DESEGMENT_ONE_MORE_SEGMENT or missing
      break
    elseif not length or length == 0 then
      add_header(tree, tvb(offset), "continuation"):add_proto_expert_info(undecoded, "No header begins here: the capture may lack an earlier segment")
      parts[#parts + 1] = "continuation"
      break
    end
    parts[#parts + 1] = (is_handshake(tvb, offset) and dissect_handshake or dissect_frame)(tvb, pinfo, tree, offset, offset + length)
    offset = offset + length
  end
  if offset >= tvb:captured_len() and offset < tvb:reported_len() then
    tree:add(ompi, tvb()):add_proto_expert_info(undecoded, "The snap length has cut off more headers")
  end
  tell(pinfo, parts)
  return tvb:captured_len()
end

ompi:register_heuristic("tcp", function(tvb, pinfo, tree)
  if not is_handshake(tvb, 0) then
    return false
  end
  pinfo.conversation = ompi
  ompi.dissector(tvb, pinfo, tree)
  return true
end)

-- Over RoCE and InfiniBand, through UCX

local bth = {}
for _, name in ipairs({"opcode", "destqp", "psn", "padcnt"}) do
  bth[name] = Field.new("infiniband.bth." .. name)
end
local send_first, send_middle, send_last, send_only, ud_send = 0, 1, 2, 4, 100

-- Without a wire-up, a flow must look like Open MPI's from its first send. A job has few communicators, where NVMe's commands seem to have many.
local few_communicators = 64

local function unpack_envelope(range)
  local word = range:le_uint64()
  local function low(n, bits) return n:band(UInt64.new(2 ^ bits - 1)):tonumber() end
  local rank, tag_at = word:rshift(envelope.communicator_bits), envelope.communicator_bits + envelope.rank_bits
  return {communicator = low(word, envelope.communicator_bits), source = low(rank, envelope.rank_bits), tag = range:le_int64():arshift(tag_at):tonumber()}
end

-- read_send returns the layout of the active message that starts a send, and where its header begins.
local function read_send(tvb, length)
  -- The mlx5 transport puts a zero in front.
  local start = tvb:captured_len() > 0 and tvb(0, 1):uint() == 0 and 2 or 1
  if tvb:captured_len() < start or length < start then
    return nil
  elseif tvb(start - 1, 1):uint() == ucx.credit_grant and length == start then
    return {name = "credit grant", size = 0}, start
  end
  local layout = ucx[tvb(start - 1, 1):uint() % ucx.ids]
  if not layout or math.min(length, tvb:captured_len()) < start + layout.size then
    return nil
  end
  for _, name in ipairs({"length", "offset"}) do
    if layout[name] and number(tvb(start, layout.size), layout[name]) >= max_message then
      return nil
    end
  end
  return layout, start
end

local function is_wireup(header) return header(0, 1):uint() <= 5 and header(1, 1):uint() <= 1 and header(4, 8):le_uint64() ~= UInt64.new(0) end

-- judge says whether an envelope is Open MPI's. Other libraries pack the same word in other ways.
local function judge(m, pair)
  if m.communicator >= envelope.most_communicators then
    return false
  elseif m.tag < 0 and m.tag >= envelope.lowest_collective_tag then
    pair.shown = true
  elseif m.source ~= 0 and m.source % envelope.foreign_rank_step == 0 then
    pair.foreign = pair.foreign or not pair.shown
    return pair.shown
  elseif m.source == 0 and m.tag % envelope.foreign_tag_step == 0 and not pair.shown and (pair.foreign or m.communicator ~= 0) then
    return false
  end
  m.assumed = not pair.shown
  return true
end

local function start_send(tvb, length, flow, pair)
  local layout, start = read_send(tvb, length)
  local outcome = {layout = layout, start = start}
  if layout and layout.starts then
    local header = tvb(start, layout.size)
    local m = unpack_envelope(at(header, layout.envelope))
    m.protocol, m.synchronous, m.size = layout.starts, layout.synchronous, layout.length and number(header, layout.length) or length - start - layout.size
    local plain = m.communicator < few_communicators and (m.communicator ~= 0 or m.source ~= 0 or m.tag ~= 0)
    if flow.ucx == nil then
      flow.ucx = pair.wired or plain
    end
    outcome.foreign = flow.ucx and not judge(m, pair)
    outcome.message = not outcome.foreign and m or nil
    pair.wired = pair.wired or flow.ucx and pair.shown
  elseif layout == ucx[ucx.wireup] and flow.ucx == nil and is_wireup(tvb(start, layout.size)) then
    flow.ucx, pair.wired = true, true
  elseif not layout and flow.ucx == nil and tvb:captured_len() >= length then
    flow.ucx = false
  end
  return layout and (flow.ucx or flow.ucx == nil and pair.wired) and outcome or nil
end

-- follow takes a frame on the first pass, and returns what to show of it, or nil.
local function follow(tvb, pinfo, opcode, length)
  local from, to = tostring(pinfo.src), tostring(pinfo.dst)
  local both = from < to and from .. " " .. to or to .. " " .. from
  hosts[both] = hosts[both] or {}
  local pair = hosts[both]
  if opcode == ud_send then
    -- The fourth of the transport's 8 bytes has a flag for a message, and its id.
    local size, flags = ucx[ucx.wireup].size, tvb:captured_len() >= 8 + ucx[ucx.wireup].size and tvb(3, 1):uint() or 0
    if flags % 2 == 0 or math.floor(flags / 8) ~= ucx.wireup or not is_wireup(tvb(8, size)) then
      return nil
    end
    pair.wired = true
    return {layout = ucx[ucx.wireup], start = 8}
  end
  local key, psn = from .. " " .. to .. " " .. bth.destqp()(), bth.psn()()
  flows[key] = flows[key] or {seen = {}}
  local flow = flows[key]
  -- A PSN comes again after 2^24 others, by when it is no longer a retry.
  -- The frame that a message waits for may have come once already, too early.
  if flow.seen[psn] and flow.count - flow.seen[psn] < 2 ^ 20 and not (flow.open and psn == flow.next) then
    return flow.ucx and {name = "sent again"} or nil
  end
  flow.count = (flow.count or 0) + 1
  flow.seen[psn] = flow.count
  if opcode == send_first or opcode == send_only then
    local outcome = start_send(tvb, length, flow, pair)
    if flow.open then
      outcome = outcome or {name = "other send"}
      outcome.unfinished, flow.open = true, nil
    end
    -- The size of an eager message shows only at its last frame.
    if outcome and outcome.message and opcode == send_first and not outcome.layout.length then
      flow.open, flow.next, outcome.message = outcome.message, (psn + 1) % 2 ^ 24, nil
    end
    return outcome
  elseif not flow.ucx then
    return nil
  end
  local outcome = {name = "continuation"}
  if flow.open and psn == flow.next then
    flow.open.size, flow.next = flow.open.size + length, (psn + 1) % 2 ^ 24
    if opcode == send_last then
      outcome.name, outcome.message, flow.open = "last frame", flow.open, nil
    end
  end
  return outcome
end

ompi:register_heuristic("infiniband.payload", function(tvb, pinfo, tree)
  local opcode = bth.opcode() and bth.opcode()()
  if opcode ~= send_first and opcode ~= send_middle and opcode ~= send_last and opcode ~= send_only and opcode ~= ud_send then
    return false
  end
  local length = tvb:reported_len() - bth.padcnt()()
  if outcomes[pinfo.number] == nil then
    outcomes[pinfo.number] = follow(tvb, pinfo, opcode, length) or false
  end
  local outcome = outcomes[pinfo.number]
  if not outcome then
    return false
  end
  local layout, ranges = outcome.layout, {}
  local summary = outcome.name or layout.name
  local item = add_header(tree, tvb(), summary)
  local header = layout and layout.size > 0 and tvb(outcome.start, layout.size)
  if header and layout.envelope then
    local word = at(header, layout.envelope)
    ranges = {communicator = word, source = word, tag = word, size = layout.length and at(header, layout.length)}
  end
  if outcome.message then
    summary = add_message(item, outcome.message, ranges)
  elseif outcome.foreign then
    item:add_proto_expert_info(undecoded, "The rank and tag are not packed as Open MPI's, or nothing has shown yet that they are")
  end
  if outcome.unfinished then
    item:add_proto_expert_info(undecoded, "The message before this one lacks a frame, and is not shown")
  end
  if header then
    add_references(item, header, layout)
  end
  add_data(item, tvb, layout and outcome.start + layout.size or 0, length)
  tell(pinfo, {summary})
  return true
end)
