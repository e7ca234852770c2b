-- In the order that a running 0.1.0 replica takes them.
LOCK TABLE fleet, clusters, nodes;

ALTER TABLE clusters
    ADD COLUMN csr_approval       boolean NOT NULL DEFAULT false,
    -- An approval that the ledger has as started, until it has the outcome too.
    ADD COLUMN open_csr_approval  jsonb,
    ADD COLUMN windows            text[] NOT NULL DEFAULT '{}',
    ADD COLUMN windows_changed_at timestamptz;

-- Why requests are left pending. 0.1.0 moves `observed_at` on alone, which voids it.
ALTER TABLE csr_snapshots
    ADD COLUMN review      text,
    ADD COLUMN reviewed_at timestamptz;

-- So that `--csr off` through 0.1.0 ends approval too, and a later `--csr on` only watches.
CREATE FUNCTION end_csr_approval() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.csr_approval := false;
    RETURN NEW;
END
$$;

CREATE TRIGGER csrs_turned_off BEFORE UPDATE OF csr_enabled ON clusters
    FOR EACH ROW WHEN (NEW.csr_approval AND NOT NEW.csr_enabled)
    EXECUTE FUNCTION end_csr_approval();
