-- In the order that a running 0.1.0 replica takes them.
LOCK TABLE fleet, clusters, nodes;

CREATE SEQUENCE link_versions;

-- An agent that dials out. Its row outlasts its connection, since a cluster whose relays are gone
-- must not be dialled instead.
CREATE TABLE links (
    node_id      bigint PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    enrolment_id text NOT NULL,
    relays       boolean NOT NULL,
    -- Where the replica that holds the connection can be reached. NULL once either has ended.
    holder       text,
    replica_id   bigint NOT NULL,
    -- New at every write.
    version      bigint NOT NULL DEFAULT nextval('link_versions')
);

-- Without the rows of nodes that were revoked, have enrolled again, or listen now.
CREATE VIEW links_in_force AS
    SELECT l.*, n.cluster_id FROM links l JOIN nodes n ON n.id = l.node_id
    WHERE n.enrolment_id = l.enrolment_id AND n.revoked_at IS NULL
      AND n.announced_address = 'dials-out.invalid:1';
