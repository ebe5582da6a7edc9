package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
)

const (
	// AdminUser is the user of Cluster.Config.
	AdminUser = "admin"
	// AdminGroup makes its members exempt from RBAC and from flow control.
	AdminGroup = "system:masters"
)

const (
	authorityFile   = "ca.crt"
	servingCertFile = "serving.crt"
	servingKeyFile  = "serving.key"
	signingKeyFile  = "service-accounts.key"
)

func (c *Cluster) createCredentials(context.Context) (err error) {
	if c.authority, err = newAuthority(); err != nil {
		return err
	}
	if c.admin, err = c.authority.issue(AdminUser, AdminGroup); err != nil {
		return err
	}
	serving, err := c.authority.issue("localhost")
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(c.Path(authorityFile), c.authority.pem(), 0o600),
		os.WriteFile(c.Path(servingCertFile), serving.cert, 0o600),
		os.WriteFile(c.Path(servingKeyFile), serving.key, 0o600),
		os.WriteFile(c.Path(signingKeyFile), signingKey, 0o600),
	)
}

// Config returns a new configuration for AdminUser. Like those of User and
// ServiceAccount, it has no client-side rate limit.
func (c *Cluster) Config() *rest.Config { return c.configFor(c.admin) }

// User returns a configuration for a user, who may do what RBAC grants to that
// name and those groups. A name for each process tells them apart in the audit log.
func (c *Cluster) User(name string, groups ...string) (*rest.Config, error) {
	pair, err := c.authority.issue(name, groups...)
	if err != nil {
		return nil, fmt.Errorf("cannot issue a certificate for %q: %w", name, err)
	}
	return c.configFor(pair), nil
}

// ServiceAccount returns a configuration with an hour's token for an existing account.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (*rest.Config, error) {
	core, err := corev1client.NewForConfig(c.Config())
	if err != nil {
		return nil, err
	}
	request, err := core.ServiceAccounts(namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot get a token for ServiceAccount %s/%s: %w", namespace, name, err)
	}
	config := c.configFor(keyPair{})
	config.BearerToken = request.Status.Token
	return config, nil
}

func (c *Cluster) configFor(pair keyPair) *rest.Config {
	return &rest.Config{
		Host:            c.host,
		QPS:             -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: c.authority.pem(), CertData: pair.cert, KeyData: pair.key},
	}
}

// Kubeconfig writes the host and credentials of config to a new file, which
// goes with the Cluster, and returns its path.
func (c *Cluster) Kubeconfig(config *rest.Config) (string, error) {
	const name = "envshard-sandbox"
	content, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters: map[string]*clientcmdapi.Cluster{name: {
			Server: config.Host, CertificateAuthorityData: config.CAData,
		}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			ClientCertificateData: config.CertData, ClientKeyData: config.KeyData, Token: config.BearerToken,
		}},
	})
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp(c.dir, "kubeconfig-")
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return file.Name(), errors.Join(err, file.Close())
}
