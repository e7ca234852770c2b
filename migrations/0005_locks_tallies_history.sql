-- In the order that a running 0.1.0 replica takes them.
LOCK TABLE fleet, clusters, nodes;

-- An edit locks its clusters' rows here, and writes to `clusters` and `fleet` only as it commits.
-- So however long it takes, other clusters can be edited and any cluster can change owner.
CREATE TABLE cluster_edit_locks (
    cluster_id bigint PRIMARY KEY REFERENCES clusters ON DELETE CASCADE
);
INSERT INTO cluster_edit_locks SELECT id FROM clusters;

-- A trigger, so that a cluster which 0.1.0 adds has one too.
CREATE FUNCTION add_edit_lock() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO cluster_edit_locks SELECT id FROM added;
    RETURN NULL;
END
$$;

CREATE TRIGGER edit_lock AFTER INSERT ON clusters REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION add_edit_lock();

-- The owner's count of the verdicts on the cluster's nodes. It holds until `tally_until`, and only
-- while `tally_basis` names the present epoch, revision and policy.
ALTER TABLE clusters
    ADD COLUMN tally       text,
    ADD COLUMN tally_basis text,
    ADD COLUMN tally_until timestamptz;

ALTER TABLE nodes
    -- When someone last asked for this node by name.
    ADD COLUMN asked_revision bigint NOT NULL DEFAULT 0,
    -- A role that 0.1.0 can't decode. `role` then says worker.
    ADD COLUMN later_role     text;

-- When each replica last wrote something that matters. Only that replica moves its time, and only
-- forward, so a time that is earlier than one we have seen means that the database went back.
CREATE TABLE signatures (
    replica   bigint PRIMARY KEY,
    signed_at timestamptz NOT NULL
);

ALTER TABLE fleet
    -- Rises with each recovery from a loss of history.
    ADD COLUMN era                         bigint NOT NULL DEFAULT 0,
    -- Why cluster discovery fails. It counts only while the replica that said so leads.
    ADD COLUMN cluster_discovery_failure   text,
    ADD COLUMN cluster_discovery_failed_on bigint;
