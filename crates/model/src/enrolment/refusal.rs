//! Why a node is turned away, in words for its log.

const NEW_TOKEN: &str = "make a new one with `notafter token create`";

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the controller does not know this join token; {NEW_TOKEN}")]
    UnknownToken,
    #[error("the join token has expired; {NEW_TOKEN}")]
    TokenExpired,
    #[error("the join token is used up; {NEW_TOKEN}")]
    TokenUsedUp,
    #[error("the join token was revoked; {NEW_TOKEN}")]
    TokenRevoked,
    #[error("this node was revoked after the join token was made; {NEW_TOKEN}")]
    TokenPredatesRevocation,
    #[error(
        "this name is registered as a control plane, which takes a token from \
         `notafter token create --control-plane`"
    )]
    NoControlPlaneRight,
    #[error(
        "a live or enrolled node has this name; if this one replaces it, run \
         `notafter node revoke CLUSTER/NODE`, and then make a new token"
    )]
    NameTaken,
    #[error(
        "this key is another enrolment's; empty the state directory, and never copy one between nodes"
    )]
    KeyTaken,
    #[error(
        "the fleet has this node under another name; correct --node-name, run `notafter node rename`, \
         or empty the state directory to enrol as a new node"
    )]
    NotRenamed,
    #[error(
        "this node was revoked, which a service account can't undo; enrol it with a new join token, \
         or run `notafter node remove CLUSTER/NODE`"
    )]
    RevokedForAccount,
    #[error(
        "this node has enrolled too often in the last hour; keep its state directory between starts"
    )]
    TooOften,
    #[error("the cluster is full; remove nodes, or raise tenants.discovery.maxNodes")]
    ClusterFull,
    #[error("this node's stored row can't be decoded; set it with `notafter apply`")]
    Undecodable,
    #[error(
        "the controller does not know this node's key, so the node was removed or replaced; \
         enrol it again with a token from `notafter token create`"
    )]
    UnknownKey,
    #[error("this node was revoked; enrol it again with a new token from `notafter token create`")]
    NodeRevoked,
    #[error(
        "this node's identity expired over 90 days ago; run `notafter node revoke CLUSTER/NODE`, \
         and then enrol it with a new token from `notafter token create`"
    )]
    AwayTooLong,
}
