// Package register connects the layers of package roce to gopacket's decoders.
//
// It stands apart because gopacket/layers fills megabytes of tables when a
// program starts, which users of roce alone should not pay for.
package register

import (
	"github.com/google/gopacket/layers"

	"github.com/rocecap/rocecap/roce"
)

// Layers makes gopacket decode UDP port 4791 as a [roce.BTHLayer], and EtherType
// 0x8915 as a [roce.GRHLayer]. It changes tables that the whole program shares,
// so call it before any goroutine decodes.
func Layers() {
	layers.RegisterUDPPortLayerType(roce.UDPPort, roce.LayerTypeBTH)
	layers.EthernetTypeMetadata[roce.EtherType] = layers.EnumMetadata{
		DecodeWith: roce.LayerTypeGRH, Name: "RoCEv1", LayerType: roce.LayerTypeGRH,
	}
}
