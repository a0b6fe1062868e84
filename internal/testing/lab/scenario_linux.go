package lab

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// How libibverbs words the failures that most scenarios end in.
const (
	RetriesExceeded    = "transport retry counter exceeded"
	RNRRetriesExceeded = "RNR retry counter exceeded"
)

// AnyFailure stands for whichever status.
const AnyFailure = "any"

// Scenario is a workload, and what goes wrong with it.
type Scenario struct {
	Name     string
	Workload Workload
	// Fault, if any, begins at the workload's pause, or else before its first message.
	Fault func(Fabric, *Traffic) error
	// Failure is the status with which one of the requester's QPs must fail, if one must.
	Failure string
	// Linger is how long the scenario goes on after the last completion.
	Linger time.Duration
	// NeedsJournal says that frames alone cannot show what went wrong.
	NeedsJournal bool
}

// Play runs the scenario, and fails unless the requester fares as it should. It calls look while the fault and the QPs still last.
func (s Scenario) Play(ctx context.Context, fabric Fabric, look func(*Traffic) error) (err error) {
	traffic, err := fabric.Connect(ctx, s.Workload)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, traffic.Close(), fabric.Heal()) }()
	if s.Workload.PauseAt > 0 {
		if outcome, err := traffic.Run(); err != nil || len(outcome.Failures) > 0 {
			return errors.Join(err, fmt.Errorf("before the fault, the requester saw %+v", outcome))
		}
	}
	if s.Fault != nil {
		if err := s.Fault(fabric, traffic); err != nil {
			return err
		}
	}
	outcome, err := traffic.Run()
	if err != nil {
		return err
	}
	failure := ""
	if len(outcome.Failures) > 0 {
		if failure = outcome.Failures[0].Status; s.Failure == AnyFailure {
			failure = AnyFailure
		}
	}
	if failure != s.Failure || len(outcome.Failures) > 1 {
		err = fmt.Errorf("the requester saw %+v, and should have seen the failure %q", outcome, s.Failure)
	}
	time.Sleep(s.Linger)
	return errors.Join(err, look(traffic))
}
