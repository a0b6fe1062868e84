package mpi

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/rocecap/rocecap/roce"
)

//go:embed plugin.lua
var dissector string

// PluginMark begins the plug-in, whatever its version.
const PluginMark = "-- rocecap's dissector for Open MPI."

// Plugin returns a Wireshark dissector in Lua, with the decoder's own table of the formats.
func Plugin() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s It is made by 'rocecap extcap plugin'.\n-- The formats are unpublished. They were checked on %s.\n\n", PluginMark, CheckedOn)
	t := &tcpFraming
	fmt.Fprintf(&out, "local handshake = {size = %d, magic = %q, magic_at = %d, job = %s, process = %s}\n",
		roce.MPIHandshakeLen, strings.TrimSuffix(roce.MPIMagic, "\x00"), roce.MPIMagicAt, t.Job.lua(), t.Process.lua())
	fmt.Fprintf(&out, "local framing = {size = %d, tag = %s, type = %s, count = %s, data = %s,\n", t.Size, t.Tag.lua(), t.Type.lua(), t.Count.lua(), t.Data.lua())
	fmt.Fprintf(&out, "  descriptor_size = %d, most_descriptors = %d, descriptor_length = %s, send = %d, put = %d, get = %d, close = %d}\n",
		t.DescriptorSize, t.MostDescriptors, t.DescriptorLength.lua(), frameSend, framePut, frameGet, frameClose)
	fmt.Fprintf(&out, "local ob1 = {rendezvous = %d, communicator = %d, big_endian = %d,\n%s}\n", ob1Rendezvous, ob1Communicator, ob1BigEndian, luaLayouts(ob1Layouts[:]))
	fmt.Fprintf(&out, "local ucx = {ids = %d, credit_grant = %d, wireup = %d,\n%s}\n", idMask+1, creditGrant, idWireup, luaLayouts(ucxLayouts[:]))
	fmt.Fprintf(&out, "local envelope = {communicator_bits = %d, rank_bits = %d, most_communicators = %d, lowest_collective_tag = %d,\n",
		communicatorBits, rankBits, mostCommunicators, lowestCollectiveTag)
	fmt.Fprintf(&out, "  foreign_rank_step = %d, foreign_tag_step = %d}\nlocal max_message = %d\n\n", foreignRankStep, foreignTagStep, uint64(maxMessage))
	return out.String() + dissector
}

func (f field) lua() string { return fmt.Sprintf("{%d, %d}", f.Offset, f.Size) }

func luaLayouts(layouts []layout) string {
	var out strings.Builder
	for id, l := range layouts {
		if l.Size == 0 {
			continue
		}
		fmt.Fprintf(&out, "  [%#02x] = {name = %q, size = %d", id, l.Name, l.Size)
		if l.Starts != "" {
			fmt.Fprintf(&out, ", starts = %q, synchronous = %t", l.Starts, l.Synchronous)
		}
		for _, f := range []struct {
			name string
			field
		}{
			{"communicator", l.Communicator}, {"source", l.Source}, {"tag", l.Tag}, {"length", l.Length},
			{"envelope", l.Envelope}, {"message", l.Message}, {"request", l.Request}, {"offset", l.Offset},
		} {
			if f.Size != 0 {
				fmt.Fprintf(&out, ", %s = %s", f.name, f.lua())
			}
		}
		out.WriteString("},\n")
	}
	return out.String()
}
