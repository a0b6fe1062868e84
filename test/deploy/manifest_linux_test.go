package deploy

import (
	"net"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/config"
)

// These types hold the fields that the tests compare, and are no schema.

type metadata struct{ Name, Namespace string }

type configMap struct {
	Metadata metadata
	Data     map[string]string
}

type daemonSet struct {
	Metadata metadata
	Spec     struct{ Template struct{ Spec pod } }
}

type pod struct {
	NodeSelector map[string]string `yaml:"nodeSelector"`
	HostNetwork  bool              `yaml:"hostNetwork"`
	HostPID      bool              `yaml:"hostPID"`
	Containers   []container
	Volumes      []volume
}

type volume struct {
	Name      string
	ConfigMap struct{ Name string }   `yaml:"configMap"`
	HostPath  struct{ Path string }   `yaml:"hostPath"`
	Secret    struct{ Optional bool } `yaml:"secret"`
}

type container struct {
	Args  []string
	Ports []struct {
		Name   string
		Number int `yaml:"containerPort"`
	}
	Readiness probe `yaml:"readinessProbe"`
	Liveness  probe `yaml:"livenessProbe"`
	Resources struct{ Requests, Limits struct{ Memory string } }
	Security  struct {
		Privileged   bool
		Capabilities struct{ Add []string }
	} `yaml:"securityContext"`
	Mounts []struct {
		Name     string
		Path     string `yaml:"mountPath"`
		SubPath  string `yaml:"subPath"`
		ReadOnly bool   `yaml:"readOnly"`
	} `yaml:"volumeMounts"`
}

type probe struct {
	HTTP struct{ Path, Port string } `yaml:"httpGet"`
	Exec struct{ Command []string }
}

// manifests are the DaemonSet's pod, and the configuration that its arguments name.
type manifests struct {
	pod
	container
	configPath, configText string
	config                 *config.Config
}

func readManifests(t *testing.T) manifests {
	t.Helper()
	set, files := readYAML[daemonSet](t, "deploy/kubernetes/daemonset.yaml"), readYAML[configMap](t, "deploy/kubernetes/configmap.yaml")
	m := manifests{pod: set.Spec.Template.Spec, container: set.Spec.Template.Spec.Containers[0]}
	m.configPath = m.Args[slices.Index(m.Args, "-c")+1]
	if v, _ := m.volumeAt(path.Dir(m.configPath)); (metadata{v.ConfigMap.Name, set.Metadata.Namespace}) != files.Metadata {
		t.Fatalf("%s does not come from the ConfigMap %v", m.configPath, files.Metadata)
	}
	m.configText = files.Data[path.Base(m.configPath)]
	var err error
	m.config, err = config.Load(writeTemp(t, "config.yaml", m.configText))
	must(t, err)
	return m
}

// volumeAt finds the volume that is mounted whole at or above a folder.
func (m manifests) volumeAt(folder string) (v volume, writable bool) {
	for _, mount := range m.Mounts {
		i := slices.IndexFunc(m.Volumes, func(v volume) bool { return v.Name == mount.Name })
		if i >= 0 && mount.SubPath == "" && strings.HasPrefix(folder+"/", mount.Path+"/") {
			return m.Volumes[i], !mount.ReadOnly
		}
	}
	return volume{}, false
}

func (m manifests) port(name string) string {
	for _, port := range m.Ports {
		if port.Name == name {
			return strconv.Itoa(port.Number)
		}
	}
	return name
}

// find returns what the pattern's group matches in a file.
func find(t *testing.T, file, pattern string) string {
	t.Helper()
	found := submatches(regexp.MustCompile(pattern), readText(t, file))
	if len(found) == 0 {
		t.Fatalf("%s has nothing like %s", file, pattern)
	}
	return found[0]
}

func TestPodReachesTheNode(t *testing.T) {
	m := readManifests(t)
	if !m.HostNetwork || !m.HostPID || !m.Security.Privileged {
		t.Error("the daemon needs the node's network, processes and devices")
	}
	if m.NodeSelector["rocecap"] != "enabled" {
		t.Errorf("nodes do not opt in: the selector is %v", m.NodeSelector)
	}
	snifferState := find(t, "offload/flag_store_linux.go", `flagDir += "(.+)"`)
	for _, folder := range []string{m.config.Directory, path.Dir(m.config.Socket), path.Dir(snifferState), "/dev/infiniband"} {
		if v, writable := m.volumeAt(folder); v.HostPath.Path != folder || !writable {
			t.Errorf("%s is not the node's own, or not writable: %+v", folder, v)
		}
	}
	if m.config.Socket != config.DefaultSocket {
		t.Errorf("the probe and the manual's commands would not find %s", m.config.Socket)
	}
	host, port, err := net.SplitHostPort(m.config.Metrics)
	must(t, err)
	if probed := m.port(m.Readiness.HTTP.Port); host != "" || port != probed {
		t.Errorf("the daemon listens on %s, and the kubelet asks port %s of the node's address", m.config.Metrics, probed)
	}
}

func TestFleetFilesComeFromAnOptionalSecret(t *testing.T) {
	m := readManifests(t)
	files := submatches(regexp.MustCompile(`(?:credentials|ca|cert|key): (/\S+)`), m.configText)
	if len(files) != 4 {
		t.Errorf("the ConfigMap names %q, want credentials and three TLS files", files)
	}
	for _, file := range files {
		if v, _ := m.volumeAt(path.Dir(file)); !v.Secret.Optional {
			t.Errorf("%s is in %+v", file, v)
		}
	}
}

func TestConfigPassesCheckAndFitsTheMemoryLimit(t *testing.T) {
	const ports, headroom = 8, 512 // as docs/deploy.md says
	m := readManifests(t)
	said := rocecap(t, "check", "-c", writeTemp(t, "config.yaml", m.configText))
	sizes := regexp.MustCompile(`memory: +(\d+) ?MiB of history and (\d+) ?MiB of capture buffers`).FindStringSubmatch(said)
	if sizes == nil {
		t.Fatalf("check gives no memory in MiB:\n%s", said)
	}
	mebibytes := func(text string) int {
		n, err := strconv.Atoi(strings.TrimSuffix(text, "Mi"))
		must(t, err)
		return n
	}
	needed := ports*(mebibytes(sizes[1])+mebibytes(sizes[2])) + headroom
	if r := m.Resources; mebibytes(r.Limits.Memory) < needed || r.Requests != r.Limits {
		t.Errorf("the resources are %+v, want a request and a limit of %dMi", r, needed)
	}
}
