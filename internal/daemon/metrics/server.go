// Package metrics serves the daemon's status to Prometheus and to health checks.
package metrics

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/text"
)

// The port may be open to the network, so what a peer can tie up is bounded.
const (
	maxConnections = 64
	maxScrapes     = 4
	maxHeader      = 8 << 10
	requestLimit   = 10 * time.Second
)

// Listen serves /metrics and /healthz at a TCP address. It calls status once a request.
func Listen(address string, status func() control.Status, log *slog.Logger) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("metrics: %w: choose a free port on an address of this host", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{status}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	errorLog := slog.NewLogLogger(log.Handler(), slog.LevelWarn)

	mux := http.NewServeMux()
	// Compression is off: the page is a few kilobytes, and a compressor takes a megabyte.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: errorLog, MaxRequestsInFlight: maxScrapes, DisableCompression: true,
	}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { health(w, status()) })

	s := &http.Server{
		Addr: listener.Addr().String(), Handler: mux, ErrorLog: errorLog, MaxHeaderBytes: maxHeader,
		ReadTimeout: requestLimit, WriteTimeout: requestLimit,
	}
	go func() {
		if err := s.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics are no longer served", "error", err)
		}
	}()
	return s, nil
}

func health(w http.ResponseWriter, status control.Status) {
	var problems []string
	if status.Log.Error != "" {
		problems = append(problems, text.Line(status.Log.Error))
	}
	for _, p := range status.Policies {
		if problem := p.Problem(); problem != "" {
			problems = append(problems, text.Line(p.Name+": "+problem))
		}
	}
	if len(problems) > 0 {
		http.Error(w, strings.Join(problems, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
