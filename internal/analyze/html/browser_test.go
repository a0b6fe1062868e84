package html

import (
	"bytes"
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// driver uses the pages in its frames as a reader would, and writes down what it saw.
const driver = `<script>
onload = () => {
  const seen = [];
  const large = frames[0].document.querySelector("#connections [data-page-size]");
  const look = () => seen.push(large.querySelector("output").value + " in " + large.querySelectorAll("tbody tr").length);
  const search = (text) => {
    large.querySelector("input").value = text;
    large.querySelector("input").dispatchEvent(new Event("input"));
    look();
  };
  look();
  large.querySelectorAll("button")[1].click();
  look();
  search("TRAINER pid 109999");
  search("no such thing");
  const hostile = frames[1].document;
  hostile.querySelectorAll("button:last-of-type").forEach((next) => next.click());
  seen.push("images " + hostile.images.length);
  seen.push("width " + getComputedStyle(hostile.body).maxWidth);
  document.querySelector("pre").textContent = seen.join("|");
};
</script><pre></pre>`

// browse serves the pages on loopback, the first as "/0", and opens that one.
func browse(t *testing.T, pages ...string) (dom string, console []string) {
	t.Helper()
	names := []string{"chromium", "chromium-browser", "google-chrome"}
	found := slices.IndexFunc(names, func(name string) bool {
		_, err := exec.LookPath(name)
		return err == nil
	})
	browser := testenv.Program(t, names[max(found, 0)])

	mux := http.NewServeMux()
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("a page asked for %s", r.URL) })
	for i, page := range pages {
		mux.HandleFunc(fmt.Sprintf("/%d", i), func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) })
	}
	server := httptest.NewServer(mux)
	defer server.Close()

	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + t.TempDir(), "--enable-logging=stderr", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, browser, append(args, server.URL+"/0")...)
	var log bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &log, 10*time.Second
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", browser, err, &log)
	}
	return string(out), regexp.MustCompile(`.*:CONSOLE.*`).FindAllString(log.String(), -1)
}

func TestInChromium(t *testing.T) {
	pages := []string{"", render(t, large(10_000)), render(t, hostile(t))}
	for _, name := range []string{"06a-loss-seqnak", "08-blackhole", "12-nvmeof", "13-mpi-ucx"} {
		pages = append(pages, render(t, diagnose(t, name)))
	}
	pages[0] = `<!DOCTYPE html><link rel="icon" href="data:,">` + driver
	for i := 1; i < len(pages); i++ {
		pages[0] += fmt.Sprintf(`<iframe src="/%d"></iframe>`, i)
	}
	dom, console := browse(t, pages...)
	if len(console) > 0 {
		t.Errorf("console messages:\n%s", strings.Join(console, "\n"))
	}
	const want = "<pre>1–25 of 10,000 in 25|26–50 of 10,000 in 25|1–1 of 1 in 1|No row matches in 0|images 0|width 1180px</pre>"
	if !strings.Contains(html.UnescapeString(dom), want) {
		t.Errorf("want %s in\n%s", want, dom)
	}
}

// This also shows that browse does hear the console.
func TestPolicyStopsAnyOtherScript(t *testing.T) {
	page := strings.Replace(render(t, diagnose(t, "01-rc-send")), "</main>", `</main><script>document.body.remove()</script>`, 1)
	dom, console := browse(t, page)
	if !strings.Contains(dom, "<h1>") || !strings.Contains(strings.Join(console, ""), "Content Security Policy") {
		t.Errorf("the script was not refused; console: %q", console)
	}
}
