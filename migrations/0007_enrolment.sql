-- In the order that a running 0.1.0 replica takes them.
LOCK TABLE fleet, clusters, nodes;

-- Hashes are SHA-256 in hexadecimal. A key's is of its SubjectPublicKeyInfo.
CREATE TABLE join_tokens (
    id            text PRIMARY KEY,
    cluster_id    bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    secret_hash   text NOT NULL UNIQUE,
    control_plane boolean NOT NULL,
    created_by    text NOT NULL,
    created_at    timestamptz NOT NULL,
    expires_at    timestamptz NOT NULL,
    -- NULL for any number.
    max_uses      bigint,
    uses          bigint NOT NULL DEFAULT 0,
    revoked       boolean NOT NULL DEFAULT false
);

CREATE INDEX join_tokens_by_cluster ON join_tokens (cluster_id);

-- What enrolled nodes' certificates are issued by. Each one's key is only in one replica's memory.
CREATE TABLE signers (
    certificate bytea NOT NULL,
    created_at  timestamptz NOT NULL,
    -- After the last certificate that it can have issued.
    expires_at  timestamptz NOT NULL
);

-- Of hand-issued identities. They stay, since a key can be certified again.
CREATE TABLE revoked_identities (
    key_hash   text PRIMARY KEY,
    revoked_at timestamptz NOT NULL
);

ALTER TABLE nodes
    -- It enrolled, and neither an operator nor discovery has listed it, so neither removes it.
    ADD COLUMN self_registered        boolean NOT NULL DEFAULT false,
    ADD COLUMN revoked_at             timestamptz,
    -- The rest are NULL for a node that never enrolled.
    ADD COLUMN enrolment_id           text,
    ADD COLUMN enrolled_control_plane boolean,
    -- When its latest certificate expires.
    ADD COLUMN enrolled_until         timestamptz,
    ADD COLUMN key_hash               text,
    -- Good until the one above is first used.
    ADD COLUMN previous_key_hash      text,
    -- The address that it last gave. The further ahead the time, the more often that has changed lately.
    ADD COLUMN announced_address      text,
    ADD COLUMN moves_until            timestamptz;

CREATE INDEX nodes_by_key ON nodes (key_hash) WHERE key_hash IS NOT NULL;
CREATE INDEX nodes_by_previous_key ON nodes (previous_key_hash) WHERE previous_key_hash IS NOT NULL;
