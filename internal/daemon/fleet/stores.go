package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/text"
)

// Summaries and presences are small, and have limits of their own beside max_storage.
const summaryBytes, presenceBytes = 128 << 20, 32 << 20

// stores are a fleet's three places in JetStream. Summaries are published through js.
type stores struct {
	js       jetstream.JetStream
	captures jetstream.ObjectStore
	hosts    jetstream.KeyValue
}

// missingStoresError is the error for a server that lacks some or all of a fleet's stores.
type missingStoresError struct {
	names names
	// some is set if the first store is there. Somebody has then tried to create the others.
	some bool
}

func (m missingStoresError) Error() string {
	if m.some {
		return fmt.Sprintf("the server has only some of the stores named %q, as when it has no room for the rest: "+
			"lower max_storage or give the server more room; 'rocecap fleet setup' tries again, and gives the server's reason", m.names+"-*")
	}
	return fmt.Sprintf("the server has no stores named %q: check the name, or start a daemon with a fleet section. "+
		"If one has run, the server may be out of space: 'rocecap fleet setup' gives its reason", m.names+"-*")
}

func openStores(ctx context.Context, js jetstream.JetStream, n names) (s *stores, err error) {
	s = &stores{js: js}
	_, err = js.Stream(ctx, n.stream())
	some := err == nil
	if some {
		if s.captures, err = js.ObjectStore(ctx, n.captures()); err == nil {
			s.hosts, err = js.KeyValue(ctx, n.hosts())
		}
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrBucketNotFound) {
		return nil, missingStoresError{n, some}
	}
	return s, explain(err)
}

// openOrCreate leaves the limits of existing stores alone: one host's file must not delete everybody's captures.
func openOrCreate(ctx context.Context, js jetstream.JetStream, c *config.Fleet) (*stores, error) {
	s, err := openStores(ctx, js, names(c.Name))
	if !errors.As(err, new(missingStoresError)) {
		return s, err
	}
	if err := provision(ctx, js, c, false); err != nil {
		return nil, err
	}
	return openStores(ctx, js, names(c.Name))
}

// provision creates the stores that are missing and, with update, gives the others the configuration's limits.
func provision(ctx context.Context, js jetstream.JetStream, c *config.Fleet, update bool) error {
	n := names(c.Name)
	limit := func(stream string, bytes int64, created error) error {
		s, err := js.Stream(ctx, stream)
		if err != nil {
			return explain(cmp.Or(created, err))
		}
		if created != nil && !update { // It already existed.
			return nil
		}
		settings := s.CachedInfo().Config
		// A bucket refuses new objects when it is full, but the latest incident is the one that is wanted.
		settings.Discard, settings.MaxBytes, settings.MaxAge, settings.Replicas = jetstream.DiscardOld, bytes, c.Keep, c.Replicas
		settings.Duplicates = min(settings.Duplicates, c.Keep)
		_, err = js.UpdateStream(ctx, settings)
		return explain(err)
	}
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{
		Name: n.stream(), Description: "rocecap: summaries of incidents", Subjects: []string{n.allParts()},
		MaxMsgsPerSubject: 1, MaxMsgSize: maxMessage, MaxBytes: summaryBytes, MaxAge: c.Keep, Replicas: c.Replicas,
	})
	if err := limit(n.stream(), summaryBytes, err); err != nil {
		return err
	}
	_, err = js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{
		Bucket: n.captures(), Description: "rocecap: captures of incidents", MaxBytes: c.MaxStorage, TTL: c.Keep, Replicas: c.Replicas,
	})
	if err := limit(n.captureStream(), c.MaxStorage, err); err != nil {
		return err
	}
	_, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket: n.hosts(), Description: "rocecap: hosts", MaxValueSize: maxMessage, MaxBytes: presenceBytes, TTL: c.Keep, Replicas: c.Replicas,
	})
	return limit("KV_"+n.hosts(), presenceBytes, err)
}

func (n names) captureStream() string { return "OBJ_" + n.captures() }

// otherLimits reports whether the captures are kept by other limits than the configuration's.
func (s *stores) otherLimits(ctx context.Context, c *config.Fleet) bool {
	stream, err := s.js.Stream(ctx, names(c.Name).captureStream())
	if err != nil {
		return false
	}
	settings := stream.CachedInfo().Config
	return settings.MaxBytes != c.MaxStorage || settings.MaxAge != c.Keep || settings.Replicas != c.Replicas
}

// JetStream's codes for a server, and an account, with too little room.
const codeNoResources, codeNoStorage, codeAccountFull jetstream.ErrorCode = 10023, 10047, 10002

// explain adds the remedy to an error of JetStream's.
func explain(err error) error {
	var api *jetstream.APIError
	remedy := "see the server's log"
	switch {
	case err == nil:
		return nil
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount), errors.Is(err, nats.ErrNoResponders):
		remedy = "start nats-server with -js, and allow this account JetStream"
	case errors.As(err, &api) && (api.ErrorCode == codeNoResources || api.ErrorCode == codeNoStorage || api.ErrorCode == codeAccountFull):
		remedy = "lower max_storage or replicas, or give the server more room"
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, nats.ErrTimeout):
		remedy = "the server is slow, its cluster is choosing a leader, or this user lacks a permission"
	}
	return fmt.Errorf("JetStream: %s; %s", text.Line(err.Error()), remedy)
}
