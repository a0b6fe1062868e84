package fleet

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/testing/natslab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func wantRefused(t *testing.T, c *config.Fleet, remedy string) {
	t.Helper()
	client, err := Dial(c)
	if err == nil {
		client.Close()
	}
	if err == nil || !strings.Contains(err.Error(), remedy) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("%v, want a refusal with %q and no secret", err, remedy)
	}
}

func TestEachKindOfCredentials(t *testing.T) {
	t.Parallel()
	key := must(nkeys.CreateUser())
	users := natslab.Start(t, natslab.Options{
		Settings: fmt.Sprintf(`authorization { users: [{user: me, password: "s3cret:/"}, {nkey: %s}] }`, must(key.PublicKey())),
	})
	tokens := natslab.Start(t, natslab.Options{Settings: "authorization { token: s3cret }"})
	for text, server := range map[string]*natslab.Server{"me:s3cret:/": users, string(must(key.Seed())): users, "s3cret": tokens} {
		for _, saved := range []string{text, "\ufeff" + text + "\r\n"} {
			dial(t, settings(server, func(c *config.Fleet) { c.Credentials = file(t, saved) }))
		}
	}
	dial(t, must(config.NewFleet("", "me:s3cret%3A%2F@"+users.Address)))

	wantRefused(t, settings(users), "check the credentials")
	wantRefused(t, must(config.NewFleet("", "nats://me:s3cret-not@"+users.Address)), "check the credentials")
	wantRefused(t, settings(users, func(c *config.Fleet) { c.Credentials = file(t, "s3cret\ns3cret") }), "is not a .creds file")
	wantRefused(t, settings(users, func(c *config.Fleet) { c.Credentials = filepath.Join(t.TempDir(), "absent") }), "absent")
}

func TestACredsFile(t *testing.T) {
	t.Parallel()
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	server := natslab.Start(t, natslab.Options{NoJetStream: true, Settings: fmt.Sprintf("operator: %q\nresolver: MEMORY\nresolver_preload: {%s: %q}",
		must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator)),
		must(account.PublicKey()), must(jwt.NewAccountClaims(must(account.PublicKey())).Encode(operator)))})
	creds := string(must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed()))))
	for _, saved := range []string{creds, "\ufeff" + strings.ReplaceAll(creds, "\n", "\r\n")} {
		dial(t, settings(server, func(c *config.Fleet) { c.Credentials = file(t, saved) }))
	}
	wantRefused(t, settings(server), "check the credentials")
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	private := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	save := func(kind string, der []byte) string {
		return file(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	cert := save("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)))
	key := save("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private)))
	server := natslab.Start(t, natslab.Options{Settings: fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %[1]q, verify: true, timeout: 30 }", cert, key)})
	with := func(server *natslab.Server, tls config.TLS) *config.Fleet {
		return settings(server, func(c *config.Fleet) { c.TLS = tls })
	}
	check(dial(t, with(server, config.TLS{CA: cert, Cert: cert, Key: key})).Setup(t.Context()))
	wantRefused(t, with(server, config.TLS{}), "tls.ca")
	wantRefused(t, with(server, config.TLS{CA: cert}), "cannot connect")
	wantRefused(t, with(natslab.Start(t, natslab.Options{}), config.TLS{CA: cert}), "turn TLS on")
}

// The manual's permissions let a daemon do its work, and read no other host's frames.
func TestThePermissionsInTheManual(t *testing.T) {
	t.Parallel()
	manual := must(os.ReadFile(filepath.Join(testenv.RepoDir(t), "docs", "fleet.md")))
	block := regexp.MustCompile("(?s)```\n(authorization .*?)```").FindSubmatch(manual)[1]
	server := natslab.Start(t, natslab.Options{Settings: "DAEMON_PASSWORD: d\nOPERATOR_PASSWORD: o\n" + string(block)})
	operator, daemon := dial(t, must(config.NewFleet("", "operator:o@"+server.Address))), must(config.NewFleet("", "daemon:d@"+server.Address))
	check(operator.Setup(t.Context()))
	first, second := joined(t, 1, daemon), joined(t, 2, daemon)
	in := await(t, operator, first.fail(second.gid).ID)
	if files := must(operator.Download(t.Context(), in, t.TempDir())); len(files) != 2 || first.Status().Error != "" {
		t.Errorf("downloaded %+v; %+v", files, first.Status())
	}
	conn := must(connect(daemon, "test", func(error) {}, nats.CustomInboxPrefix(daemonInbox))).Conn()
	curious := &Client{names: operator.names, conn: conn, js: must(jetstream.New(conn))}
	defer curious.Close()
	must(curious.stores(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if files, _ := curious.Download(ctx, in, t.TempDir()); len(files) != 0 {
		t.Errorf("a daemon's user downloaded %+v", files)
	}
}
