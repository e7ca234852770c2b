//! Why a tenant's kubeconfig can't be used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::closed_set;

closed_set! {
    /// Where a kubeconfig came from. A file counts as a Secret.
    #[strum(serialize_all = "snake_case")]
    pub enum Source {
        NodeAgent,
        Secret,
    }
}

closed_set! {
    /// The worse first.
    #[strum(serialize_all = "snake_case")]
    pub enum Flaw {
        /// It would have had us run a program, read a file, or give its credentials away.
        ForbiddenField,
        /// A mistake, which asks for nothing dangerous.
        Malformed,
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    pub flaw: Flaw,
    /// It names the field, and holds no value from the file.
    pub message: String,
}

pub type Rejections = BTreeMap<Source, Rejected>;
