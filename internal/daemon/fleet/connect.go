package fleet

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/text"
)

// exchangeTimeout bounds one exchange with the server.
const exchangeTimeout = 10 * time.Second

// connect makes a connection that ends at its first failure. Nothing is then sent late from a buffer, an
// upload never straddles two connections, and the next one reads renewed credentials. denied hears of each
// permission that the server refuses.
func connect(c *config.Fleet, client string, denied func(error), more ...nats.Option) (jetstream.JetStream, error) {
	options := append([]nats.Option{
		nats.Name("rocecap " + client), nats.NoReconnect(), nats.Timeout(exchangeTimeout / 2), nats.FlusherTimeout(3 * exchangeTimeout),
		nats.PingInterval(exchangeTimeout), nats.MaxPingsOutstanding(3),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) {
				denied(err)
			}
		}),
	}, more...)
	if c.Credentials != "" {
		option, err := credentials(c.Credentials)
		if err != nil {
			return nil, fmt.Errorf("the fleet's credentials: %w", err)
		}
		options = append(options, option)
	}
	if c.TLS.CA != "" {
		options = append(options, nats.RootCAs(c.TLS.CA))
	}
	if c.TLS.Cert != "" {
		options = append(options, nats.ClientCert(c.TLS.Cert, c.TLS.Key))
	}
	conn, err := nats.Connect(strings.Join(c.URLs, ","), options...)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to NATS at %s: %s; %s", c.Servers(), text.Line(err.Error()), connectRemedy(err))
	}
	return jetstream.New(conn) // only bad options fail
}

// credentials reads a .creds file, an NKey seed, USER:PASSWORD or a token.
func credentials(path string) (nats.Option, error) {
	text, err := text.ReadFile(path, maxMessage)
	if err != nil {
		return nil, err
	}
	text = strings.TrimSpace(text)
	if strings.Contains(text, "BEGIN NATS USER JWT") {
		return nats.UserCredentialBytes([]byte(text + "\n")), nil
	}
	if key, err := nkeys.ParseDecoratedUserNKey([]byte(text + "\n")); err == nil {
		public, err := key.PublicKey()
		return nats.Nkey(public, key.Sign), err
	}
	if text == "" || strings.Contains(text, "\n") {
		return nil, fmt.Errorf("%q is not a .creds file, an NKey seed, or one line with USER:PASSWORD or a token", path)
	}
	if user, password, ok := strings.Cut(text, ":"); ok {
		return nats.UserInfo(user, password), nil
	}
	return nats.Token(text), nil
}

func connectRemedy(err error) string {
	var unverified *tls.CertificateVerificationError
	text := strings.ToLower(err.Error())
	switch {
	case errors.As(err, &x509.HostnameError{}):
		return "use a name in the URL that the server's certificate has"
	case errors.As(err, &unverified):
		return "give the authority that signed the server's certificate as tls.ca"
	case strings.Contains(text, "authoriz"), strings.Contains(text, "authentic"):
		return "check the credentials"
	case errors.Is(err, nats.ErrSecureConnWanted):
		return "turn TLS on in the server, or use nats:// without a tls section"
	case strings.Contains(text, "tls"), strings.Contains(text, "certificate"), strings.Contains(text, "rootca"):
		return "check tls.ca, tls.cert and tls.key"
	}
	return "check that nats-server runs there, and the URL"
}
