use clap::{Subcommand, value_parser};
use notafter_model::{
    enrolment::{ids::TokenId, token::JoinToken},
    fleet::names::ClusterName,
};
use notafter_proto as pb;
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::{Connection, next_page, or_all},
    output::{self, Confirmation, Output},
};
use crate::config::duration::GoDuration;

/// Make, list and revoke the tokens that nodes enrol with
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter token create edge > token")]
pub enum Token {
    /// Make a join token and print it. It can't be shown again
    #[command(after_help = "\
Examples:
  notafter token create edge > token
  notafter token create edge --control-plane --uses 3 --lifetime 1h > token")]
    Create {
        cluster: ClusterName,
        /// How long nodes can enrol with it, such as 90m or 30d
        #[arg(long, visible_alias = "ttl", value_name = "DURATION", default_value = "24h")]
        lifetime: GoDuration,
        /// How many nodes can enrol with it [default: any number]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        uses: Option<u32>,
        /// Let its nodes be control planes, which are trusted with renewal and to supply a kubeconfig
        #[arg(long)]
        control_plane: bool,
    },
    /// List the join tokens of the fleet or of a cluster, without their secrets
    #[command(after_help = "Example:\n  notafter token list edge")]
    List {
        cluster: Option<ClusterName>,
        #[command(flatten)]
        output: Output,
    },
    /// Let no more nodes enrol with a token. Those that have enrolled stay
    #[command(after_help = "Example:\n  notafter token revoke 3f9c0a7be1d24c58")]
    Revoke {
        /// Its id from `token list`, or the token itself
        // Parsed later, since clap would quote a damaged token in its error.
        #[arg(value_name = "ID")]
        token: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Token {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        match self {
            Self::Create { cluster, lifetime, uses, control_plane } => {
                let request = pb::CreateTokenRequest {
                    cluster: cluster.to_string(),
                    lifetime_seconds: Some(lifetime.or_zero().as_secs()),
                    max_uses: uses,
                    control_plane,
                };
                output::print(client.create_token(request).await?.into_inner().join_token)?;
            }
            Self::List { cluster, output } => {
                let request = pb::ListTokensRequest { cluster: or_all(cluster) };
                let mut pages = client.list_tokens(request).await?.into_inner();
                let mut listing = output.listing(json, HEADER, row);
                while let Some(page) = next_page(&mut pages).await? {
                    listing.print(&page.tokens).await?;
                }
                listing.finish().await?;
            }
            Self::Revoke { token, confirmation } => {
                let whole = token.parse::<JoinToken>().map(|token| token.id);
                let id: TokenId = whole.or_else(|_| token.parse())?;
                confirmation.ask(format_args!("Revoke the token {id}?"))?;
                let request = pb::RevokeTokenRequest { id: id.to_string() };
                let uses = client.revoke_token(request).await?.into_inner().uses;
                let nodes = output::count(uses, "node");
                output::print(format_args!(
                    "Revoked the token {id}, with which {nodes} enrolled."
                ))?;
            }
        }
        Ok(Found::Fine)
    }
}

const HEADER: [&str; 7] = ["ID", "CLUSTER", "STATE", "CONTROL PLANE", "USES", "EXPIRES", "MADE BY"];

fn row(token: &pb::Token) -> [String; 7] {
    let limit = token.max_uses.map(|most| format!(" of {most}")).unwrap_or_default();
    [
        token.id.clone(),
        token.cluster.clone(),
        token.state.clone(),
        if token.control_plane { "yes" } else { "no" }.into(),
        format!("{}{limit}", token.uses),
        output::moment(Some(token.expires_at)),
        token.created_by.clone(),
    ]
}

fn json(token: &pb::Token) -> Value {
    output::compact(json!({
        "id": token.id,
        "cluster": token.cluster,
        "state": token.state,
        "controlPlane": token.control_plane,
        "uses": token.uses,
        "maxUses": token.max_uses,
        "createdBy": token.created_by,
        "createdAt": output::time(Some(token.created_at)),
        "expiresAt": output::time(Some(token.expires_at)),
    }))
}
