package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rocecap/rocecap/internal/capfile/durable"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	// maxDownload is above what the largest max_upload can compress to.
	maxDownload = 2<<30 + 1<<20
	maxParts    = 256
)

// File is a part whose capture has been downloaded.
type File struct {
	Part
	Path string `json:"path"`
}

// Download saves the incident's captures in a folder, which it makes. It goes on after a failure, and replaces no file.
func (c *Client) Download(ctx context.Context, in *Incident, folder string) (files []File, err error) {
	if len(in.Parts) > maxParts {
		return nil, fmt.Errorf("the incident has %d parts, and the limit is %d: see who publishes them with 'rocecap fleet incidents'", len(in.Parts), maxParts)
	}
	opened, err := c.stores(ctx)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, p := range in.Parts {
		if p.Capture == nil || p.Role == RoleOperator {
			continue
		}
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return nil, fmt.Errorf("%w; choose another folder with -o", err)
		}
		// Part.valid has made sure that none of these can lead out of the folder.
		path := filepath.Join(folder, p.Host+"-"+p.Policy+"-"+p.Node[:4]+".pcapng.zst")
		if err := download(ctx, opened.captures, p.object(), path); err != nil {
			failures = append(failures, fmt.Errorf("the capture of %s: %w", p.label(), err))
			continue
		}
		files = append(files, File{p, path})
	}
	return files, errors.Join(failures...)
}

var errExpired = errors.New("the store has let it go, for keep or max_storage; its host may still have it")

func download(ctx context.Context, captures jetstream.ObjectStore, object, path string) error {
	ctx, cancel := context.WithTimeout(ctx, longestUpload)
	defer cancel()
	// A silent server, or an object whose chunks have just expired, must not block the command until that time-out.
	silence := time.AfterFunc(3*exchangeTimeout, cancel)
	defer silence.Stop()

	info, err := captures.GetInfo(ctx, object)
	switch {
	case errors.Is(err, jetstream.ErrObjectNotFound):
		return errExpired
	case err != nil:
		return explain(err)
	case info.Opts != nil && info.Opts.Link != nil:
		return errors.New("it is a link, which rocecap never uploads")
	case info.Size > maxDownload:
		return fmt.Errorf("it is larger than the limit of %s", text.Size(maxDownload))
	}
	if digest, err := digestOf(path); err == nil && digest == info.Digest {
		return nil
	} else if !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%q is there already, and is something else: move it, or choose another folder with -o", path)
	}

	content, err := captures.Get(ctx, object)
	if err != nil {
		return explain(err)
	}
	// An object's Read notices the context's deadline but not its cancellation, so it is read through a pipe.
	from, to := io.Pipe()
	context.AfterFunc(ctx, func() { to.CloseWithError(errors.New("it was interrupted, or the server fell silent")) })
	go func() {
		_, err := io.Copy(to, &progress{io.LimitReader(content, int64(info.Size)+1), silence})
		to.CloseWithError(cmp.Or(err, content.Close()))
	}()
	return save(path, from, int64(info.Size))
}

// progress resets a timer at each read.
type progress struct {
	io.Reader
	silence *time.Timer
}

func (p *progress) Read(b []byte) (int, error) {
	n, err := p.Reader.Read(b)
	if n > 0 {
		p.silence.Reset(3 * exchangeTimeout)
	}
	return n, err
}

// save creates the file only if the content is complete.
func save(path string, content io.Reader, size int64) error {
	return durable.Replace(path, filepath.Join(filepath.Dir(path), ".download-"+rand.Text()), func(file io.Writer) error {
		switch n, err := io.Copy(file, content); {
		case errors.Is(err, jetstream.ErrDigestMismatch):
			return errExpired
		case err != nil:
			return fmt.Errorf("the download failed: %w", err)
		case n != size:
			return fmt.Errorf("it does not have the %d bytes that the store promised", size)
		}
		return nil
	})
}

func digestOf(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // only read from
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return jetstream.GetObjectDigestValue(sum), err
}
