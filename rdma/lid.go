package rdma

import "strconv"

// ReadLID reads LID again. A subnet manager may change it, and it is 0 before there is one.
func (p Port) ReadLID() uint16 {
	lid, _ := strconv.ParseUint(attribute(p.dir(), "lid"), 0, 16)
	return uint16(lid)
}
