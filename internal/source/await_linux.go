package source

import "context"

// Await works as in packet.Awaiter. A netdev that is removed meanwhile is noticed at the next Read.
func (s *kernelSource) Await(ctx context.Context) { s.reader.Await(ctx) }
