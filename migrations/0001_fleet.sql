-- One row. Every change to the fleet takes the next revision, which also puts changes in order.
CREATE TABLE fleet (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    revision bigint NOT NULL,
    -- The replica that runs the jobs which only one may.
    leader   bigint
);
INSERT INTO fleet (revision) VALUES (0);

CREATE TABLE replicas (
    id         bigint PRIMARY KEY,
    name       text NOT NULL,
    renewed_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE clusters (
    id                     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name                   text COLLATE "C" NOT NULL UNIQUE,
    kubeconfig_secret      text,
    discovered             boolean NOT NULL,
    csr_enabled            boolean NOT NULL,
    -- Of the last change to this row or to one of its nodes, and of the last removal of a node.
    revision               bigint NOT NULL,
    nodes_removed_revision bigint NOT NULL DEFAULT 0,
    -- A write names the epoch it was made under, which rises with each change of owner.
    owner                  bigint,
    epoch                  bigint NOT NULL DEFAULT 0,
    csr_requested_revision bigint NOT NULL,
    traceparent            text,
    -- The lock, the renewal schedule, the last cycles and the last etcd key rotation.
    maintenance            jsonb NOT NULL,
    discovery              jsonb NOT NULL DEFAULT '{}'
);

-- Apart from `clusters`, so that refreshing a snapshot blocks and wakes nothing.
CREATE TABLE csr_snapshots (
    cluster_id        bigint PRIMARY KEY REFERENCES clusters ON DELETE CASCADE,
    pending           bigint NOT NULL DEFAULT 0,
    failed            bigint NOT NULL DEFAULT 0,
    denied            bigint NOT NULL DEFAULT 0,
    oldest_pending_at timestamptz,
    -- NULL until a list has been read whole.
    observed_at       timestamptz,
    no_kubeconfig     boolean NOT NULL DEFAULT false,
    error             text,
    served_revision   bigint NOT NULL DEFAULT 0,
    -- When the cluster was added, until its first snapshot.
    added_trigger     timestamptz
);

-- An inspection changes no indexed column, and the spare room lets it stay on its page.
CREATE TABLE nodes (
    id                    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster_id            bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    name                  text COLLATE "C" NOT NULL,
    address               text NOT NULL,
    role                  text NOT NULL,
    joined                boolean NOT NULL,
    discovered            boolean NOT NULL,
    -- An inspection is due at once while `revision` is ahead of `served_revision`.
    revision              bigint NOT NULL,
    -- When it was joined or its address or role changed.
    target_revision       bigint NOT NULL,
    -- Of the oldest changes that no attempt has served yet.
    joined_trigger        timestamptz,
    requested_trigger     timestamptz,
    traceparent           text,

    attempted_at          timestamptz,
    served_revision       bigint NOT NULL DEFAULT 0,
    failure_kind          text,
    failure_detail        text,
    next_attempt_at       timestamptz,
    backoff_step          smallint NOT NULL DEFAULT 0,
    agent_identity_expiry timestamptz,

    -- The last successful inspection: each credential's state, date and fingerprint.
    observed_at           timestamptz,
    report                json,
    -- Derived from `report`, to find what needs attention without parsing it. Unix seconds.
    first_expiry          bigint,
    first_rotating_expiry bigint,
    critical_at           bigint,
    flawed                boolean NOT NULL DEFAULT false,
    -- What the ledger holds back for this node, and when its last events were written.
    ledger_state          json,

    UNIQUE (cluster_id, name)
) WITH (fillfactor = 80);

CREATE INDEX nodes_changed ON nodes (cluster_id, revision);

-- The latest attempt was at the node's present address and role, succeeded, and is fresh.
CREATE FUNCTION is_seen(n nodes, earliest timestamptz, latest timestamptz) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (n.served_revision >= n.target_revision AND n.failure_kind IS NULL
            AND n.attempted_at BETWEEN earliest AND latest) IS TRUE
$$;
