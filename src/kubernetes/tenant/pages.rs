//! Reads a tenant's objects a page at a time, holding one page and only the fields that are asked for.

use kube::{Client, api::ListParams, core::Request};
use serde::{Deserialize, de::DeserializeOwned};

use super::size_limit::TooLarge;
use crate::kubernetes::management;

/// Objects in a page.
pub const LARGEST: u32 = 500;
/// Pages grow and shrink toward this, since a CRD can be a thousand times the size of another.
const WANTED_BYTES: usize = 2 << 20;
const MAX_RESTARTS: u32 = 3;

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct Page<T> {
    metadata: Metadata,
    /// Required, so that some other JSON is never taken for an empty list.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct Metadata {
    r#continue: Option<String>,
}

/// Not by kube's own parser, which logs a body that it can't parse. That may hold a key.
pub fn parse<T: DeserializeOwned>(body: &str) -> kube::Result<T> {
    serde_json::from_str(body).map_err(kube::Error::SerdeError)
}

/// `None` if there is no such object.
pub async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> kube::Result<Option<T>> {
    let request = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
    match client.request_text(request).await {
        Err(error) if management::has_code(&error, 404) => Ok(None),
        body => parse(&body?).map(Some),
    }
}

/// Gives a result only for a list that was read to its end. `params` has the first page's size.
pub async fn fold<T: DeserializeOwned, Sum: Default>(
    client: &Client,
    path: &str,
    mut params: ListParams,
    add: impl Fn(&mut Sum, T),
) -> kube::Result<Sum> {
    let mut sum = Sum::default();
    let mut restarts = 0;
    loop {
        let limit = params.limit.unwrap_or(LARGEST);
        let request = Request::new(path).list(&params).map_err(kube::Error::BuildRequest)?;
        let body = match client.request_text(request).await {
            // The list's snapshot was compacted away, so what was read of it is worthless.
            Err(error) if management::has_code(&error, 410) && restarts < MAX_RESTARTS => {
                sum = Sum::default();
                params.continue_token = None;
                restarts += 1;
                continue;
            }
            Err(kube::Error::Service(error)) if error.is::<TooLarge>() && limit > 1 => {
                params.limit = Some(limit.div_ceil(16));
                continue;
            }
            body => body?,
        };
        let page: Page<T> = parse(&body)?;
        page.items.into_iter().flatten().for_each(|item| add(&mut sum, item));
        // The server filters after it pages, so a page in the middle can be empty.
        params.continue_token = page.metadata.r#continue.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(sum);
        }
        let fitting = (limit as usize * WANTED_BYTES / body.len()).try_into().unwrap_or(LARGEST);
        params.limit = Some(fitting.clamp(1, LARGEST.min(limit * 2)));
    }
}
