//! Who may use the API.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::reply::ApiError;

/// A browser reaches loopback for any page that it shows. Such a request has that page's origin or, after
/// DNS rebinding, its host name.
pub async fn keep_web_pages_out(
    State(on_loopback): State<bool>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let headers = request.headers();
    let text = |name: HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST);
    if on_loopback && host.is_some_and(|host| !is_loopback(host)) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "This worker listens on loopback; call it as localhost or 127.0.0.1.",
        ));
    }
    if text(header::ORIGIN).is_some_and(|origin| origin.split_once("://").map(|(_, authority)| authority) != host) {
        return Err(ApiError::new(StatusCode::FORBIDDEN, "Requests from web pages of another origin are refused."));
    }
    Ok(next.run(request).await)
}

fn is_loopback(authority: &str) -> bool {
    let host = authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).map_or(authority, |(host, _)| host);
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
