package config

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestFleetInEachFormat(t *testing.T) {
	want := &Fleet{
		URLs: []string{"nats://a:4222", "tls://me:s3cret@b"}, Credentials: "/etc/c", TLS: TLS{CA: "/etc/ca"}, Name: "rocecap",
		UploadPayload: true, MaxUpload: 64 << 20, MaxStorage: 2 << 30, Keep: 48 * time.Hour, Replicas: 1, MaxPeers: 8, ObeyWindow: 10 * time.Minute,
	}
	for name, text := range map[string]string{
		"c.yaml": policy + "fleet:\n  url: a:4222, tls://me:s3cret@b\n  credentials: /etc/c\n  tls: {ca: /etc/ca}\n  upload_payload: yes\n  keep: 2d\n  obey_limit: 0\n",
		"c.toml": "[[policies]]\nname = 'a'\ndevice = 'auto'\n[fleet]\nurl = ['nats://a:4222', 'TLS://me:s3cret@b']\ncredentials = '/etc/c'\n" +
			"upload_payload = true\nkeep = '48h'\nobey_limit = 0\n[fleet.tls]\nca = '/etc/ca'",
	} {
		c := must(loadText(t, name, text))
		if !reflect.DeepEqual(c.Fleet, want) {
			t.Errorf("%s: %+v", name, c.Fleet)
		}
		if summary := c.Summary(Host{}); strings.Contains(summary, "s3cret") || !strings.Contains(summary, "tls://b") || !strings.Contains(summary, "WITH PAYLOAD") {
			t.Error(summary)
		}
	}
	if must(loadText(t, "c", policy)).Fleet != nil {
		t.Error("a fleet that nobody asked for")
	}
}

func TestFleetMistakesGiveNoSecretAway(t *testing.T) {
	for keys, want := range map[string]string{
		"":                                    "fleet.url: is missing",
		"ur1: a":                              `did you mean "url"?`,
		"url: ''":                             "0 servers",
		"url: [[a]]":                          "must list URLs",
		"url: 'http://me:s3cret@a'":           "start it with nats://",
		"url: 'nats://me:s3cret#@a'":          "is not a URL",
		"url: 'nats://me:s3cret/x@a'":         "is not a URL",
		"url: 'nats://s3cret/x@a'":            "is not a URL",
		"url: [a, 'ws://b']":                  "for all, or for none",
		"url: 'a:99999'":                      "is not a URL",
		"url: a, credentials: s3cret":         "name the file that holds it",
		"url: a, tls: {cert: /c}":             "fleet.tls.key: is missing",
		"url: a, ca: /c":                      "it belongs under fleet's tls",
		"url: a, name: a.b":                   "cannot name a fleet",
		"url: a, host: ../b":                  "cannot name a host",
		"url: a, max_peers: 33":               "from 0 to 32",
		"url: a, obey_limit: 1.5":             "not a whole number",
		"url: a, keep: 7":                     "fleet.keep",
		"url: a, max_storage: 100MiB":         "cannot hold two ends",
		"url: a, upload_payload: 'sometimes'": "unknown value",
	} {
		_, err := loadText(t, "c", policy+"fleet: {"+keys+"}")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s\n got %v\nwant one line with %s", keys, err, want)
		}
	}
}

func TestFleetManual(t *testing.T) {
	manual := string(must(os.ReadFile("../docs/fleet.md")))
	for _, key := range slices.Concat(fleetKeys, tlsKeys) {
		if !strings.Contains(manual, "`"+key+"`") {
			t.Errorf("the manual lacks %s", key)
		}
	}
}
