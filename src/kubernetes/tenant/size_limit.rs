//! Keeps a tenant's API server from filling our memory with one answer, or a URL with a token.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures::{StreamExt, future::BoxFuture};
use http_body_util::{BodyStream, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Body, Frame};
use notafter_formats::tenant_kubeconfig::MAX_URL_BYTES;
use tower::{BoxError, Service};

/// Of one page of a list, or one event of a watch.
const MAX_HELD_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the answer is too large")]
pub struct TooLarge;

/// A watch is read a line at a time, and anything else whole.
fn limit_size<B>(
    response: http::Response<B>,
    is_watch: bool,
) -> http::Response<impl Body<Data = Bytes, Error = BoxError> + use<B>>
where
    B: Body<Data = Bytes, Error: Into<BoxError>>,
{
    let by_line = is_watch && response.status().is_success();
    let mut held = 0;
    let check = move |frame: Result<Frame<Bytes>, B::Error>| {
        let frame = frame.map_err(Into::into)?;
        let data = frame.data_ref().map_or(&[][..], |data| data);
        held = if by_line && data.contains(&b'\n') { 0 } else { held + data.len() };
        if held > MAX_HELD_BYTES { Err(TooLarge.into()) } else { Ok(frame) }
    };
    response.map(|body| StreamBody::new(BodyStream::new(body).map(check)))
}

#[derive(Clone)]
pub struct SizeLimit<S>(pub S);

impl<S, In, B> Service<http::Request<In>> for SizeLimit<S>
where
    S: Service<
            http::Request<In>,
            Response = http::Response<B>,
            Error = BoxError,
            Future: Send + 'static,
        >,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = http::Response<UnsyncBoxBody<Bytes, BoxError>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        if request.uri().to_string().len() > MAX_URL_BYTES {
            return Box::pin(async { Err("the API server gave a token that is too long".into()) });
        }
        let query = request.uri().query().unwrap_or_default();
        let is_watch = query.split('&').any(|parameter| parameter == "watch=true");
        let response = self.0.call(request);
        Box::pin(async move { Ok(limit_size(response.await?, is_watch).map(UnsyncBoxBody::new)) })
    }
}
