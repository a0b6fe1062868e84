package capfile

import "io"

// OpenStream is Open for a capture that comes from another program. It waits for the first bytes. The name is for
// messages.
func OpenStream(name string, from io.Reader) (*Reader, error) {
	r := new(Reader)
	r.qps.Limit = maxListedQPs
	r.info.Files, r.parts = []FileInfo{{Path: name}}, make([]Part, 1)
	r.only = &file{catalog: &r.catalog, window: window{from: pipe{from, r.wait}, buf: make([]byte, largeBuffer)}}
	if err := r.only.recognize(); err != nil {
		_ = r.Close() // nothing was written
		return nil, err
	}
	return r, nil
}
