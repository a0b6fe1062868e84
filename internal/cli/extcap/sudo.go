package extcap

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	maxRequest = 1 << 20
	// maxServedBuffer bounds the memory that root locks on a user's behalf.
	maxServedBuffer = 1 << 30
)

// throughSudo runs Serve as root, and gives it the open FIFO, never its name. Serve stops when its stdin closes, so it
// also stops if this process is killed.
func throughSudo(ctx context.Context, r Request, out *os.File, messages io.Writer) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	var said bytes.Buffer
	cmd := exec.Command("sudo", "-n", "--", program, Command, ServeCommand)
	cmd.Stdout, cmd.Stderr = out, &said
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("cannot run sudo (%w): as root, run 'rocecap capture -w FILE', and open the file", err)
	}
	defer context.AfterFunc(ctx, func() { _ = stdin.Close() })()
	_ = text.WriteJSONLine(stdin, r) // If sudo has refused, Wait reports it.
	err = cmd.Wait()

	var ours, sudos []string
	for line := range strings.Lines(said.String()) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), linePrefix); ok {
			ours = append(ours, text)
		} else {
			sudos = append(sudos, strings.TrimSpace(line))
		}
	}
	if last := len(ours) - 1; err != nil && last >= 0 && cmd.ProcessState.Exited() {
		ours, err = ours[:last], errors.New(ours[last])
	} else if err != nil {
		err = fmt.Errorf("the capture through sudo failed (%s): add the sudoers rule that 'rocecap extcap install' prints",
			text.Line(orDefault(strings.Join(sudos, "; "), err.Error())))
	}
	for _, line := range ours {
		fmt.Fprintln(messages, linePrefix+line)
	}
	return err
}

// Serve captures for a caller with fewer rights: it reads one Request from in,
// and writes to out until in ends. It opens no file that the caller names.
func Serve(ctx context.Context, in io.Reader, out *os.File, messages io.Writer) error {
	if console.IsTerminal(out) {
		return RequestError{errors.New("this command is for Wireshark's sudo option, and writes binary data: use 'rocecap capture'")}
	}
	var r Request
	decoder := json.NewDecoder(io.LimitReader(in, maxRequest))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return RequestError{fmt.Errorf("stdin holds no request of up to %s (%s): this command is for Wireshark's sudo option",
			text.Size(maxRequest), text.Quote(err.Error()))}
	}
	if strings.Contains(r.CaptureFilter+r.Filter, "@") {
		return RequestError{errors.New("a filter that goes through sudo may not hold an @, since root would read the file: list the values in the filter")}
	}
	request, err := r.parse()
	if err != nil {
		return err
	}
	if request.BufferSize > maxServedBuffer {
		return RequestError{fmt.Errorf("a buffer through sudo is at most %s: give a smaller one", text.Size(maxServedBuffer))}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, in) // An error ends the capture too.
		stop()
	}()
	return stream(ctx, request, out, messages)
}
