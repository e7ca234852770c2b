//! Who may call what.

use notafter_proto::fleet_server::SERVICE_NAME;
use notafter_transport::identity::{Identity, IdentityRole};
use strum::{EnumString, VariantNames};
use tonic::Status;

/// The methods of the `Fleet` service.
#[derive(Clone, Copy, EnumString, VariantNames)]
enum Method {
    AddCluster,
    SetCluster,
    RemoveCluster,
    GetCluster,
    ListClusters,
    ReviewCsrs,
    AddNode,
    SetNode,
    RenameNode,
    JoinNode,
    RemoveNode,
    GetNode,
    ListNodes,
    CreateToken,
    ListTokens,
    RevokeToken,
    RevokeNode,
    RevokeIdentity,
    Apply,
    ApplyAndList,
    Export,
    Inspect,
    ListCertificates,
    Status,
    AddSilence,
    RemoveSilence,
    ListSilences,
    Renew,
    Operate,
    GetMaintenance,
    ReleaseLock,
    ReportRotation,
    ListAuditEvents,
    VerifyAudit,
    RecordAudit,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Access {
    Read,
    Change,
}

impl Method {
    fn access(self) -> Access {
        match self {
            Self::ListClusters
            | Self::GetCluster
            | Self::GetNode
            | Self::ListCertificates
            | Self::ListNodes
            | Self::ListTokens
            | Self::Export
            | Self::Status
            | Self::ListSilences
            | Self::GetMaintenance
            | Self::ListAuditEvents
            | Self::VerifyAudit => Access::Read,
            Self::AddCluster
            | Self::SetCluster
            | Self::RemoveCluster
            | Self::ReviewCsrs
            | Self::AddNode
            | Self::SetNode
            | Self::RenameNode
            | Self::JoinNode
            | Self::RemoveNode
            | Self::CreateToken
            | Self::RevokeToken
            | Self::RevokeNode
            | Self::RevokeIdentity
            | Self::Apply
            | Self::ApplyAndList
            | Self::Inspect
            | Self::AddSilence
            | Self::RemoveSilence
            | Self::Renew
            | Self::Operate
            | Self::ReleaseLock
            | Self::ReportRotation
            | Self::RecordAudit => Access::Change,
        }
    }
}

/// What a call to `path` needs. One that we don't know needs the most.
fn access(path: &str) -> Access {
    match path.trim_start_matches('/').split_once('/') {
        Some((SERVICE_NAME, method)) => method.parse().map_or(Access::Change, Method::access),
        Some((service, _)) if notafter_transport::rpc::STANDARD_SERVICES.contains(&service) => {
            Access::Read
        }
        _ => Access::Change,
    }
}

pub fn authorize(caller: &Identity, path: &str) -> Result<(), Status> {
    let (roles, needed): (&[IdentityRole], _) = match access(path) {
        Access::Read => {
            (&[IdentityRole::Viewer, IdentityRole::Operator], "a viewer's or an operator's")
        }
        Access::Change => (&[IdentityRole::Operator], "an operator's"),
    };
    if roles.iter().any(|role| caller.is(role)) {
        return Ok(());
    }
    let message = format!("this needs {needed} identity; see `notafter pki issue`");
    Err(Status::permission_denied(message))
}

#[cfg(test)]
mod tests {
    use notafter_testbed::{checkout, read};

    use super::*;

    #[test]
    fn the_methods_are_the_protos() {
        let proto = read(checkout("proto/notafter/v1/fleet.proto"));
        let mut declared: Vec<&str> = proto
            .lines()
            .filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next())
            .collect();
        let mut listed = Method::VARIANTS.to_vec();
        declared.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, declared);
    }

    #[test]
    fn a_name_that_only_sounds_like_a_read_grants_nothing() {
        for (path, expected) in [
            ("/notafter.v1.Fleet/GetNode", Access::Read),
            ("/grpc.health.v1.Health/Check", Access::Read),
            ("/notafter.v1.Fleet/Inspect", Access::Change),
            ("/notafter.v1.Fleet/GetNodeAndRemoveIt", Access::Change),
            ("/notafter.v2.Fleet/GetNode", Access::Change),
            ("/", Access::Change),
        ] {
            assert_eq!(access(path), expected, "{path}");
        }
    }
}
