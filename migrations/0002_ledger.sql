-- No foreign keys: the ledger outlives what it mentions. docs/ledger.md gives the format.
CREATE TABLE credential_audit_events (
    cluster       text COLLATE "C" NOT NULL,
    sequence      bigint NOT NULL,
    time          timestamptz NOT NULL,
    node          text COLLATE "C" NOT NULL,
    kind          text NOT NULL,
    actor         text NOT NULL,
    outcome       text NOT NULL,
    reason        text NOT NULL,
    -- JSON, kept as text because its exact bytes are hashed.
    details       text NOT NULL,
    previous_hash text NOT NULL,
    hash          text NOT NULL,
    PRIMARY KEY (cluster, sequence)
);

CREATE INDEX credential_audit_events_by_node ON credential_audit_events (cluster, node, sequence);

CREATE TABLE credential_audit_heads (
    cluster  text COLLATE "C" PRIMARY KEY,
    sequence bigint NOT NULL,
    hash     text NOT NULL
);

-- This stops mistakes. Someone who can disable it is caught by the chain instead.
CREATE FUNCTION refuse_ledger_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'credential_audit_events is append-only';
END
$$;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON credential_audit_events
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_ledger_change();
