-- What `latency.watch` has seen, so that a restart neither replays a change nor forgets one.
-- A kind has a row once its objects have been listed.
CREATE TABLE latency_kinds (
    kind text PRIMARY KEY
);

CREATE TABLE latency_objects (
    kind  text NOT NULL REFERENCES latency_kinds ON DELETE CASCADE,
    uid   text NOT NULL,
    -- Its generation, and the trigger times of those not yet observed.
    state jsonb NOT NULL,
    PRIMARY KEY (kind, uid)
);
