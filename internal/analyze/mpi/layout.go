package mpi

// This file is the one table of the wire formats. The decoder reads it, and the Wireshark plug-in is made from it.

// field is a little-endian number in a header, or with no Size is absent.
type field struct{ Offset, Size int }

func (f field) in(header []byte) (n uint64) {
	for i, b := range header[f.Offset:][:f.Size] {
		n |= uint64(b) << (8 * i)
	}
	return n
}

// The protocols of a Message.
const (
	eager      = "eager"
	fragmented = "fragmented"
	rendezvous = "rendezvous"
)

// layout is one kind of header.
type layout struct {
	Name string
	Size int
	// Starts is the protocol of the message that it starts, if it does. Carries is set if it has more of a message's data.
	Starts               string
	Synchronous, Carries bool

	// Length is the size of the whole message. Without it, that is the size of what follows the header.
	Communicator, Source, Tag, Length field
	// Envelope has the first three of those in one word.
	Envelope field
	// Message and Request name a message in the headers that follow it. Offset is a place in its data.
	Message, Request, Offset field
	// GlobalID is the same for a communicator in all of its processes.
	GlobalID field
}

// Over TCP, a handshake has the sender's job and its process number in that. Frames follow, each with this header.
var tcpFraming = struct {
	Job, Process           field
	Size                   int
	Tag, Type, Count, Data field
	// A put or a get has up to MostDescriptors. Each gives the length of some of a put's data.
	DescriptorSize, MostDescriptors int
	DescriptorLength                field
}{
	Job: field{0, 4}, Process: field{4, 4},
	Size: 8, Tag: field{0, 1}, Type: field{1, 1}, Count: field{2, 2}, Data: field{4, 4},
	DescriptorSize: 16, MostDescriptors: 4, DescriptorLength: field{8, 8},
}

// The types of frame. Only Open MPI 5 closes.
const frameSend, framePut, frameGet, frameClose = 1, 2, 3, 4

// A send's tag gives its header, which begins with the same number and then its flags.
const (
	ob1Match, ob1Rendezvous, ob1Get = 0x41, 0x42, 0x43
	// ob1Communicator gives the sender's number and rank for a communicator. The first message on that may follow it.
	ob1Communicator = 0x4a
	ob1BigEndian    = 0x02
)

var ob1Layouts = [256]layout{
	ob1Match:        {Name: "match", Size: 14, Starts: eager, Communicator: field{2, 2}, Source: field{4, 4}, Tag: field{8, 4}},
	ob1Rendezvous:   {Name: "rendezvous", Size: 32, Starts: rendezvous, Communicator: field{2, 2}, Source: field{4, 4}, Tag: field{8, 4}, Length: field{16, 8}, Request: field{24, 8}},
	ob1Get:          {Name: "rendezvous by get", Size: 48, Starts: rendezvous, Communicator: field{2, 2}, Source: field{4, 4}, Tag: field{8, 4}, Length: field{16, 8}, Request: field{24, 8}},
	0x44:            {Name: "acknowledgement", Size: 40, Request: field{8, 8}, Offset: field{24, 8}},
	0x46:            {Name: "fragment", Size: 32, Carries: true, Offset: field{8, 8}, Request: field{16, 8}},
	0x48:            {Name: "request for a put", Size: 56, Request: field{8, 8}, Offset: field{32, 8}},
	0x49:            {Name: "put done", Size: 24},
	ob1Communicator: {Name: "communicator id", Size: 32, GlobalID: field{8, 16}, Communicator: field{24, 2}, Source: field{28, 4}},
}

// UCX starts each send with an active message id in five bits. The other three are for flow control.
const (
	idMask      = 0x1f
	creditGrant = 0xe0 // all three, and nothing else

	idWireup      = 1
	idEagerOnly   = 2
	idEagerFirst  = 3
	idEagerMiddle = 4
	idSyncOnly    = 6
	idSyncFirst   = 7
	idSyncAck     = 8
	idReadyToSend = 9
	idReadDone    = 10
	idReadyToRecv = 11
	idBulkData    = 12
	idWriteDone   = 16
)

// ucxLayouts has the header that follows each id that is known.
var ucxLayouts = [idMask + 1]layout{
	idWireup:      {Name: "wire-up", Size: 20},
	idEagerOnly:   {Name: "eager", Size: 8, Starts: eager, Envelope: field{0, 8}},
	idEagerFirst:  {Name: "first fragment", Size: 24, Starts: fragmented, Envelope: field{0, 8}, Length: field{8, 8}, Message: field{16, 8}},
	idEagerMiddle: {Name: "fragment", Size: 16, Carries: true, Message: field{0, 8}, Offset: field{8, 8}},
	idSyncOnly:    {Name: "synchronous", Size: 24, Starts: eager, Synchronous: true, Envelope: field{0, 8}, Request: field{16, 8}},
	idSyncFirst: {Name: "synchronous, first fragment", Size: 40, Starts: fragmented, Synchronous: true,
		Envelope: field{0, 8}, Length: field{8, 8}, Message: field{16, 8}, Request: field{32, 8}},
	idSyncAck:     {Name: "synchronous acknowledgement", Size: 9, Request: field{0, 8}},
	idReadyToSend: {Name: "ready to send", Size: 41, Starts: rendezvous, Envelope: field{0, 8}, Request: field{16, 8}, Length: field{32, 8}},
	idReadDone:    {Name: "read done", Size: 9, Request: field{0, 8}},
	idReadyToRecv: {Name: "ready to receive", Size: 40, Request: field{0, 8}},
	idBulkData:    {Name: "rendezvous data", Size: 16, Carries: true, Offset: field{8, 8}},
	idWriteDone:   {Name: "write done", Size: 9},
}

// Open MPI packs an envelope with the communicator in the lowest bits, then the sender's rank, and then a signed tag.
const communicatorBits, rankBits = 20, 20

// MPICH packs 32 bits of tag, 16 of rank and 16 of communicator. Read as Open MPI's, its ranks are multiples of
// foreignRankStep, and in a job of up to 256 ranks its tags are multiples of foreignTagStep.
const foreignRankStep, foreignTagStep = 1 << 12, 1 << 8

// Open MPI numbers its communicators from 0, and uses the numbers again. The tags of its blocking collectives are small and negative.
const mostCommunicators, lowestCollectiveTag = 1 << 16, -256

// The tags of non-blocking collectives count down from about here.
const firstNonBlockingTag = -27
