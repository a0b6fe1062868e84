package deploy

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

const dockerfile = "deploy/Dockerfile"

func TestDockerfileAgrees(t *testing.T) {
	if got, want := find(t, dockerfile, `golang:(\d+\.\d+)`), find(t, "go.mod", `\ngo (\d+\.\d+)`); got != want {
		t.Errorf("the image has Go %s, and go.mod wants %s", got, want)
	}
	installed := find(t, dockerfile, `COPY --from=build \S+ (\S+)`)
	for _, program := range []string{find(t, dockerfile, `ENTRYPOINT \["(.+)"\]`), readManifests(t).Liveness.Exec.Command[0]} {
		if program != installed {
			t.Errorf("%s is run, but the image has %s", program, installed)
		}
	}
}

func TestImageBuildInsistsOnVerbs(t *testing.T) {
	step := find(t, dockerfile, `RUN (rocecap version.*\\\n.*)`)
	run := func(version string) error {
		cmd := exec.Command("sh", "-c", `rocecap() { printf %s "$VERSION"; }; `+step)
		cmd.Env = append(os.Environ(), "VERSION="+version)
		return cmd.Run()
	}
	command, _, _ := strings.Cut(step, "|")
	version := rocecap(t, strings.Fields(command)[1:]...)
	if err := run(version); err != nil {
		t.Errorf("the step refuses this build (%v):\n%s", err, version)
	}
	if without := strings.ReplaceAll(version, "true", "false"); run(without) == nil {
		t.Errorf("the step accepts:\n%s", without)
	}
}
