package extcap

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"regexp"

	"github.com/rocecap/rocecap/internal/text"
)

var errNotLinux = errors.New("live capture needs Linux: pipe 'ssh HOST sudo rocecap capture -w - ...' to 'wireshark -k -i -'")

// Place says which of Wireshark's folders is meant. The default is the personal one.
type Place struct {
	Dir      string
	System   bool
	Messages io.Writer
}

func (p Place) say(format string, args ...any) {
	fmt.Fprintln(p.Messages, linePrefix+text.Line(fmt.Sprintf(format, args...)))
}

// paths are those of the link, then of any that an older Wireshark used, and of the plug-in. That is "" if its folder is unknown.
type paths struct {
	links  []string
	plugin string
}

func (p Place) paths() (paths, error) {
	if p.Dir != "" {
		return paths{links: []string{filepath.Join(p.Dir, linkName)}}, nil
	}
	found, err := askFolders()
	if err != nil {
		return paths{}, err
	}
	folder, lua := found.personal, found.personalLua
	if p.System {
		folder, lua = found.system, found.systemLua
	}
	all := paths{links: []string{filepath.Join(folder, linkName)}}
	if !p.System && found.former != "" && found.former != folder {
		all.links = append(all.links, filepath.Join(found.former, linkName))
	}
	if lua != "" {
		all.plugin = filepath.Join(lua, PluginName)
	}
	return all, nil
}

// run does the job in this process or, if the personal folder belongs to sudo's caller, as that user. Root must not
// write where a user can place symbolic links.
func (p Place) run(command string, job func(program string, to paths) error) error {
	if !canCapture {
		return errNotLinux
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	if uid := os.Getenv("SUDO_UID"); os.Geteuid() == 0 && uid != "" && uid != "0" && p.Dir == "" && !p.System {
		caller, err := user.LookupId(uid)
		if err != nil {
			return fmt.Errorf("cannot tell who ran sudo (%w): run this without sudo, or add --system", err)
		}
		p.say("this is for %s, who ran sudo; for root and all other users, add --system", caller.Username)
		return runAs(caller, p.Messages, program, Command, command)
	}
	to, err := p.paths()
	if err != nil {
		return err
	}
	if err = job(program, to); errors.Is(err, os.ErrPermission) && os.Geteuid() != 0 && (p.System || p.Dir != "") {
		return fmt.Errorf("%w: run this with sudo, or use your personal folder", err)
	}
	return err
}

// Install links the running program into Wireshark's folder, writes the plug-in, and says how to capture as a user.
func Install(p Place) error {
	return p.run("install", func(program string, to paths) error {
		links := to.links
		if p.System && !onlyRootCanChange(program) {
			return fmt.Errorf("every user's Wireshark would run %q, which others than root can change: install rocecap in /usr/local/bin, and run that one", program)
		}
		changed, err := makeLink(links[0], program)
		if err != nil {
			return err
		}
		if changed {
			p.say("linked %s to %s", links[0], program)
		} else {
			p.say("%s is already a link to %s", links[0], program)
		}
		if err := p.installPlugin(to.plugin); err != nil {
			return err
		}
		if ignoredByTshark() {
			p.say("warning: this user's tshark does not load it from there: try --system")
		}
		fmt.Fprint(p.Messages, advice(program))
		return nil
	})
}

// Uninstall removes what Install made.
func Uninstall(p Place) error {
	return p.run("uninstall", func(_ string, to paths) error {
		none := true
		for _, link := range to.links {
			removed, err := removeLink(link)
			if err != nil {
				return err
			}
			if removed {
				none = false
				p.say("removed %s", link)
			}
		}
		if none {
			p.say("there is no %s to remove", to.links[0])
		}
		return p.removePlugin(to.plugin)
	})
}

// plainWord needs no quoting in sudoers.
var plainWord = regexp.MustCompile(`^[\w./-]+$`)

func advice(program string) string {
	const start = `
Restart Wireshark, or run 'tshark -D': the interfaces' names start with ` + namePrefix + `.
Capturing needs root, and Wireshark should not have it. This works with no more setup:

    sudo rocecap capture -d DEVICE -w - | wireshark -k -i -

`
	if !onlyRootCanChange(program) || !plainWord.MatchString(program) {
		return start + `To start captures from Wireshark's list, install rocecap where only root can change it, such as
/usr/local/bin, and run this command from there. It then prints a sudoers rule, which would not be safe for this copy.
`
	}
	name := "USER"
	if me, err := user.Current(); err == nil && me.Uid != "0" && plainWord.MatchString(me.Username) {
		name = me.Username
	}
	return start + fmt.Sprintf(`To start captures from Wireshark's list, turn on 'Capture through sudo' in the interface's options,
and add this rule with 'sudo visudo -f /etc/sudoers.d/rocecap':

    %s ALL=(root) NOPASSWD: %s %s %s

It lets that user read all RDMA traffic of this host, payload too, and see which processes own it. Their captures can
slow RDMA and, on any netdev, drop the link for a moment, make it promiscuous, and discard the RoCE that it receives.
`, name, program, Command, ServeCommand)
}
