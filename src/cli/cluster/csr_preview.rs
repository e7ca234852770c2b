//! What `--csr approve` would do with the requests that are pending now.

use notafter_proto as pb;

use crate::cli::output::{self, count, or_dash};

pub fn text(review: &pb::ReviewCsrsResponse) -> String {
    let mut parts = Vec::new();
    if !review.csrs.is_empty() {
        parts.push(output::table(&["CSR", "NODE", "WOULD", "WHY"], review.csrs.iter().map(row)));
    }
    for left in &review.left_pending {
        let pb::CsrsLeftPending { reason, explanation, next_step, .. } = left;
        let csrs = count(left.count, "CSR");
        parts.push(format!("{csrs} would stay pending ({reason}): {explanation}\n  {next_step}"));
    }
    if !review.missing_rights.is_empty() {
        let rights = review.missing_rights.join(", ");
        parts.push(format!("Its kubeconfig may not: {rights}\n  {}", review.rights_next_step));
    }
    let approved = review.csrs.iter().filter(|csr| csr.approve).count() as u64;
    parts.push(format!(
        "{} would be approved. This was a dry run: nothing was changed.",
        count(approved, "CSR")
    ));
    parts.join("\n\n")
}

fn row(csr: &pb::ReviewedCsr) -> [String; 4] {
    let (action, why) = match csr.detail.as_str() {
        _ if csr.approve => ("approve", format!("its own: {}", csr.names.join(", "))),
        "" => ("leave", csr.reason.clone()),
        detail => ("leave", format!("{}: {detail}", csr.reason)),
    };
    [csr.name.clone(), or_dash(&csr.node), action.into(), why]
}
