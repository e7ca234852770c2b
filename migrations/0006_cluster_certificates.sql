-- In the order that a running 0.1.0 replica takes them.
LOCK TABLE fleet, clusters, nodes;

-- The latest read of the certificates inside a cluster. `known` has names and dates, and no PEM.
CREATE TABLE cluster_certificates (
    cluster_id      bigint PRIMARY KEY REFERENCES clusters ON DELETE CASCADE,
    served_revision bigint NOT NULL,
    -- NULL for a cluster with no kubeconfig.
    attempted_at    timestamptz,
    known           text NOT NULL
);

ALTER TABLE clusters
    ADD COLUMN certificates_enabled  boolean NOT NULL DEFAULT true,
    -- The namespaces whose TLS Secrets are watched.
    ADD COLUMN tls_secrets           text[] NOT NULL DEFAULT '{}',
    -- By source, why its kubeconfig can't be used.
    ADD COLUMN kubeconfig_rejections jsonb NOT NULL DEFAULT '{}',
    -- The further ahead, the more workers discovery has removed lately.
    ADD COLUMN churn_until           timestamptz;

-- Set for a worker that is not in the ledger yet, since its cluster's workers come and go.
ALTER TABLE nodes ADD COLUMN unrecorded_since timestamptz;

-- False for 0.1.0, so that no one waits for it to.
ALTER TABLE replicas ADD COLUMN reads_cluster_certificates boolean NOT NULL DEFAULT false;
