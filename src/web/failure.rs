//! Why a page can't be shown, as a page of its own.

use axum::{
    extract::rejection::PathRejection,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use maud::{Markup, Render, html};
use notafter_model::fleet::names::InvalidName;

use super::parts::frame::Frame;
use crate::store;

#[derive(Clone)]
pub struct Failure {
    status: StatusCode,
    title: &'static str,
    reason: Markup,
    /// What follows the reason.
    details: Markup,
}

impl Failure {
    fn new(status: StatusCode, title: &'static str, reason: impl Render) -> Self {
        Self { status, title, reason: reason.render(), details: html! {} }
    }

    pub fn not_found(reason: impl Render) -> Self {
        Self::new(StatusCode::NOT_FOUND, "Not found", reason)
    }

    /// It was there once.
    pub fn gone(reason: Markup, details: Markup) -> Self {
        Self { details, ..Self::new(StatusCode::NOT_FOUND, "No longer here", reason) }
    }

    pub fn bad_query(reason: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "This address has a mistake", reason)
    }

    pub fn unavailable(reason: impl Render) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "The fleet can't be seen", reason)
    }

    pub fn is_not_found(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let content = html! {
            h1 { (self.title) }
            p.notice #reason { (self.reason) }
            (self.details)
            p { a href="/" { "Back to the fleet" } }
        };
        (self.status, Frame::new(self.title, content)).into_response()
    }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::NotFound(reason) => Self::not_found(reason),
            error => Self::unavailable(error.to_string()),
        }
    }
}

impl From<InvalidName> for Failure {
    fn from(error: InvalidName) -> Self {
        Self::not_found(error.to_string())
    }
}

impl From<PathRejection> for Failure {
    fn from(_: PathRejection) -> Self {
        Self::not_found("The name in this address is not valid text.")
    }
}
