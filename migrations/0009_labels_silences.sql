-- In the order that a running 0.1.0 replica takes them.
LOCK TABLE fleet, clusters, nodes;

ALTER TABLE clusters
    -- An operator's, and those that discovery copies from Cluster API. Neither writes the other's.
    ADD COLUMN labels        jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN copied_labels jsonb NOT NULL DEFAULT '{}',
    -- Of the cluster, and of its nodes by name. One that has ended may still be here.
    ADD COLUMN silences      jsonb NOT NULL DEFAULT '{}';
