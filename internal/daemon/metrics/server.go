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

	"github.com/rocecap/rocecap/internal/control"
	"github.com/rocecap/rocecap/internal/plaintext"
)

// The port may be open to the network, so what a peer can tie up is bounded.
const (
	maxConnections = 64
	maxScrapes     = 4
	maxHeader      = 8 << 10
	requestLimit   = 10 * time.Second
)

// Server answers /metrics and /healthz.
type Server struct {
	http    *http.Server
	address net.Addr
	done    chan struct{}
}

// Listen serves at a TCP address. It calls status once a request.
func Listen(address string, status func() control.Status, log *slog.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("metrics: %w: choose a free port on an address of this host", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{status}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	errorLog := slog.NewLogLogger(log.Handler(), slog.LevelWarn)

	mux := http.NewServeMux()
	// The page is a few kilobytes, and a compressor takes a megabyte.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: errorLog, MaxRequestsInFlight: maxScrapes, DisableCompression: true,
	}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { health(w, status()) })

	s := &Server{address: listener.Addr(), done: make(chan struct{}), http: &http.Server{
		Handler: mux, ErrorLog: errorLog, MaxHeaderBytes: maxHeader,
		ReadTimeout: requestLimit, WriteTimeout: requestLimit,
	}}
	go func() {
		defer close(s.done)
		if err := s.http.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics are no longer served", "error", err)
		}
	}()
	return s, nil
}

// Addr is where the server listens, which matters if the port was 0.
func (s *Server) Addr() net.Addr { return s.address }

// Close ends the server and its connections.
func (s *Server) Close() error {
	err := s.http.Close()
	<-s.done
	return err
}

func health(w http.ResponseWriter, status control.Status) {
	var problems []string
	for _, p := range status.Policies {
		if problem := p.Problem(); problem != "" {
			problems = append(problems, plaintext.Line(p.Name+": "+problem))
		}
	}
	if len(problems) > 0 {
		http.Error(w, strings.Join(problems, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
