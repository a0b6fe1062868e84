package capfile

import (
	"slices"
	"strconv"
	"time"
)

const (
	// samplesPerComment makes each comment fit in one option.
	samplesPerComment = 512
	// maxCounterBytes, on top of qpBytesPerBlock, keeps a block under the 16 MiB that libpcap reads.
	maxCounterBytes = 6 << 20
)

// Counter is the history of one of a port's counters.
type Counter struct {
	// Port is such as "mlx5_0:1".
	Port    string   `json:"port"`
	Name    string   `json:"name"`
	Samples []Sample `json:"samples"`
}

// Sample is a counter's value at a time, in nanoseconds since the Unix epoch.
type Sample struct {
	Time  int64  `json:"time"`
	Value uint64 `json:"value"`
}

// AddCounters records samples, as comments on the first interface's statistics.
func (w *Writer) AddCounters(counters []Counter) {
	if w.format != Pcapng {
		return
	}
	for _, counter := range counters {
		for samples := range slices.Chunk(counter.Samples, samplesPerComment) {
			if len(w.closing) >= maxCounterBytes {
				w.samplesOmitted += uint64(len(samples))
				continue
			}
			c := annotation{kindCounters, []attribute{{"port", clip(counter.Port, maxReason)}, {"name", clip(counter.Name, maxReason)}}}
			for _, sample := range samples {
				c.Fields = append(c.Fields, attribute{"time", formatTime(sample.Time)}, attribute{"value", strconv.FormatUint(sample.Value, 10)})
			}
			w.addClosing(c)
			w.samples += uint64(len(samples))
		}
	}
}

// Counter returns the samples of a kindCounters comment.
func (c annotation) Counter() (Counter, error) {
	counter := Counter{Port: c.Value("port"), Name: c.Value("name")}
	if counter.Name == "" {
		return Counter{}, invalidField(c, "name")
	}
	var at time.Time
	for _, field := range c.Fields {
		var err error
		switch field.Key {
		case "time":
			at, err = time.Parse(timeLayout, field.Value)
		case "value":
			if at.IsZero() {
				return Counter{}, invalidField(c, "time")
			}
			sample := Sample{Time: at.UnixNano()}
			sample.Value, err = strconv.ParseUint(field.Value, 10, 64)
			counter.Samples = append(counter.Samples, sample)
		}
		if err != nil {
			return Counter{}, invalidField(c, field.Key)
		}
	}
	return counter, nil
}
