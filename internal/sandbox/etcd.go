package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"envshard.dev/envshard/internal/sandbox/tool"
)

func (c *Cluster) startEtcd(ctx context.Context) error {
	binary := c.options.EtcdBinary
	if binary == "" {
		var err error
		if binary, err = tool.Find(ctx, "etcd", c.options.Progress); err != nil {
			return err
		}
	}
	clients, err := FreeAddress()
	if err != nil {
		return err
	}
	peers, err := FreeAddress()
	if err != nil {
		return err
	}
	c.etcdURL = "http://" + clients
	c.Etcd = &Server{
		binary: binary,
		log:    c.Path("etcd.log"),
		ready:  answers(http.DefaultClient, c.etcdURL+"/health"),
		args: []string{
			"--data-dir=" + c.Path("etcd"),
			"--listen-client-urls=" + c.etcdURL,
			"--advertise-client-urls=" + c.etcdURL,
			"--listen-peer-urls=http://" + peers,
			"--initial-advertise-peer-urls=http://" + peers,
			"--initial-cluster=default=http://" + peers,
			// The default of 2 GiB is too little for the largest benchmark.
			"--quota-backend-bytes=8589934592",
			// The data has to outlive a killed etcd, never the machine.
			"--unsafe-no-fsync",
		},
	}
	return c.Etcd.Start(ctx)
}

// Compact makes etcd forget every revision before the current one. The API
// server's watch cache has a history of its own: restart the API server too, to
// make a watch from an old resourceVersion fail.
func (c *Cluster) Compact(ctx context.Context) error {
	body, err := call(ctx, http.DefaultClient, http.MethodPost, c.etcdURL+"/v3/kv/range", `{"key":"AA=="}`)
	if err != nil {
		return err
	}
	var reply struct {
		Header struct {
			Revision string `json:"revision"`
		} `json:"header"`
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return fmt.Errorf("cannot read etcd's revision: %w", err)
	}
	request := fmt.Sprintf(`{"revision":%q,"physical":true}`, reply.Header.Revision)
	_, err = call(ctx, http.DefaultClient, http.MethodPost, c.etcdURL+"/v3/kv/compaction", request)
	if err != nil && strings.Contains(err.Error(), "has been compacted") {
		return nil // Nothing was written since the last time.
	}
	return err
}

// call sends one request, and returns the body of a 200 reply.
func call(ctx context.Context, client *http.Client, method, url, body string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, reply)
	}
	return reply, err
}
