-- In the order that a running 0.1.0 replica takes them.
LOCK TABLE fleet, clusters, nodes;

-- Work that changes a cluster. The last ten of each cluster are kept; the ledger has the rest.
CREATE TABLE operations (
    number      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster_id  bigint NOT NULL REFERENCES clusters ON DELETE CASCADE,
    id          text NOT NULL,
    kind        text NOT NULL,
    scheduled   boolean NOT NULL,
    force       boolean NOT NULL,
    -- How long the CAs are to last, and the one node that a kubelet rescue is for.
    days        integer,
    node        text,
    traceparent text,
    accepted_at timestamptz NOT NULL,
    progress_at timestamptz,
    -- 0.1.0 could not run it, so it is left out of the document `maintenance`.
    hidden      boolean NOT NULL DEFAULT false,
    -- A plan may have no steps.
    planned     boolean NOT NULL,
    ended_at    timestamptz,
    end_reason  text,
    end_detail  text,
    UNIQUE (cluster_id, id)
);

CREATE TABLE operation_steps (
    operation  bigint NOT NULL REFERENCES operations ON DELETE CASCADE,
    position   integer NOT NULL,
    node       text NOT NULL,
    address    text NOT NULL,
    gate       text NOT NULL,
    action     text NOT NULL,
    -- The node that gives it what the action needs.
    supplier   text,
    -- Set from before its agent is first asked until it is done.
    expires_at timestamptz,
    done       boolean NOT NULL,
    missed     boolean NOT NULL DEFAULT false,
    -- Components that were not there.
    skipped    text[] NOT NULL,
    PRIMARY KEY (operation, position)
);

ALTER TABLE clusters
    -- The id of an operation or a rotation.
    ADD COLUMN lock_holder          text,
    ADD COLUMN lock_retained        boolean NOT NULL DEFAULT false,
    -- NULL for manual renewal.
    ADD COLUMN renewal_since        timestamptz,
    ADD COLUMN renewal_failed_at    timestamptz,
    ADD COLUMN renewal_failures     smallint NOT NULL DEFAULT 0,
    -- The last etcd key rotation that was reported.
    ADD COLUMN rotation_id          text,
    ADD COLUMN rotation_state       text,
    ADD COLUMN rotation_phase       text,
    ADD COLUMN rotation_progress_at timestamptz,
    -- Rises whenever `maintenance` is written as a copy of all the above.
    ADD COLUMN maintenance_copies   bigint NOT NULL DEFAULT 0;

-- 0.1.0 keeps all of this in the one document `maintenance`. Later replicas write a copy there
-- for it, and this trigger turns what it writes into rows. So both see one lock.
CREATE FUNCTION from_micros(micros text) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT timestamptz 'epoch' + micros::bigint * interval '1 microsecond'
$$;

CREATE FUNCTION import_cycle(cluster bigint, cycle jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    request    jsonb := cycle -> 'request';
    is_rescue  boolean := COALESCE((request ->> 'rescue')::boolean, false);
    plan       jsonb := NULLIF(cycle -> 'plan', 'null');
    steps_done integer := (cycle ->> 'steps_done')::integer;
    imported   bigint;
BEGIN
    INSERT INTO operations (cluster_id, id, kind, scheduled, force, traceparent, accepted_at, planned,
                            ended_at, end_reason, end_detail)
    VALUES (cluster, request ->> 'id', CASE WHEN is_rescue THEN 'rescue' ELSE 'renewal' END,
            COALESCE((request ->> 'scheduled')::boolean, false), COALESCE((request ->> 'force')::boolean, false),
            request ->> 'traceparent', from_micros(cycle ->> 'accepted_at'), plan IS NOT NULL,
            from_micros(cycle #>> '{end,at}'), cycle #>> '{end,reason}', cycle #>> '{end,detail}')
    ON CONFLICT (cluster_id, id) DO UPDATE SET
        planned = excluded.planned, ended_at = excluded.ended_at,
        end_reason = excluded.end_reason, end_detail = excluded.end_detail
    RETURNING number INTO imported;

    INSERT INTO operation_steps (operation, position, node, address, gate, action, expires_at, done, skipped)
    SELECT imported, nth - 1, step ->> 'node', step ->> 'address',
           CASE WHEN is_rescue THEN 'open' ELSE 'control_plane_healthy' END, step ->> 'action',
           CASE WHEN nth - 1 = steps_done THEN from_micros(cycle ->> 'step_expires_at') END,
           nth <= steps_done,
           -- The document has `node/component` for the whole cycle. It goes to the node's last step.
           ARRAY(SELECT split_part(name, '/', 2) FROM jsonb_array_elements_text(cycle -> 'skipped') AS name
                 WHERE split_part(name, '/', 1) = step ->> 'node' AND nth = last_done)
    FROM (SELECT step, nth, max(nth) FILTER (WHERE nth <= steps_done) OVER (PARTITION BY step ->> 'node') AS last_done
          FROM jsonb_array_elements(plan) WITH ORDINALITY AS planned (step, nth)) steps
    ON CONFLICT (operation, position) DO UPDATE SET
        expires_at = excluded.expires_at, done = excluded.done, skipped = excluded.skipped;
END
$$;

CREATE FUNCTION import_maintenance() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    document jsonb := NEW.maintenance;
    cycles   jsonb := COALESCE(document -> 'cycles', '[]');
BEGIN
    IF document #>> '{lock,holder}' IS DISTINCT FROM OLD.lock_holder AND EXISTS (
        SELECT FROM operations WHERE cluster_id = NEW.id AND id = OLD.lock_holder AND hidden AND ended_at IS NULL
    ) THEN
        RAISE check_violation USING MESSAGE = 'the lock is held by a running operation of a newer release';
    END IF;
    NEW.lock_holder := document #>> '{lock,holder}';
    NEW.lock_retained := COALESCE((document #>> '{lock,retained}')::boolean, false);
    NEW.renewal_since := from_micros(document #>> '{schedule,since}');
    NEW.renewal_failed_at := from_micros(document #>> '{schedule,failed,0}');
    NEW.renewal_failures := COALESCE((document #>> '{schedule,failed,1}')::smallint, 0);
    NEW.rotation_id := document #>> '{rotation,id}';
    NEW.rotation_state := document #>> '{rotation,state}';
    NEW.rotation_phase := document #>> '{rotation,phase}';
    NEW.rotation_progress_at := from_micros(document #>> '{rotation,progress_at}');

    DELETE FROM operations WHERE cluster_id = NEW.id AND NOT hidden
        AND NOT cycles @> jsonb_build_array(jsonb_build_object('request', jsonb_build_object('id', id)));
    -- The document has the newest first.
    FOR position IN REVERSE jsonb_array_length(cycles) - 1 .. 0 LOOP
        PERFORM import_cycle(NEW.id, cycles -> position);
    END LOOP;
    RETURN NEW;
END
$$;

CREATE TRIGGER written_by_0_1_0 BEFORE UPDATE OF maintenance ON clusters
    FOR EACH ROW WHEN (OLD.maintenance_copies = NEW.maintenance_copies)
    EXECUTE FUNCTION import_maintenance();

UPDATE clusters SET maintenance = maintenance;
