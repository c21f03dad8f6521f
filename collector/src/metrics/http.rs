//! The reply to one HTTP request, by RFC 9110 and RFC 9112.

use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use flate2::Compression;
use flate2::bufread::GzEncoder;
use httparse::Request;

const MAX_REQUEST_BYTES: usize = 8192;

#[derive(Clone, Copy, strum::Display)]
pub enum Status {
    #[strum(to_string = "200 OK")]
    Ok,
    #[strum(to_string = "400 Bad Request")]
    BadRequest,
    #[strum(to_string = "404 Not Found")]
    NotFound,
    #[strum(to_string = "405 Method Not Allowed")]
    MethodNotAllowed,
    #[strum(to_string = "431 Request Header Fields Too Large")]
    TooLarge,
    #[strum(to_string = "503 Service Unavailable")]
    Unavailable,
}

#[derive(Clone)]
pub struct Page {
    status: Status,
    content_type: &'static str,
    body: Arc<[u8]>,
    /// Made once for all clients, so that scraping often costs no more CPU time.
    compressed: Arc<OnceLock<Arc<[u8]>>>,
}

impl Page {
    pub fn new(status: Status, content_type: &'static str, body: &str) -> Self {
        Self {
            status,
            content_type,
            body: body.as_bytes().into(),
            compressed: Arc::default(),
        }
    }

    pub fn plain(status: Status, text: &str) -> Self {
        Self::new(status, "text/plain; charset=utf-8", &format!("{text}\n"))
    }

    fn compressed(&self) -> Arc<[u8]> {
        let compress = || {
            let mut bytes = Vec::new();
            let outcome = GzEncoder::new(&*self.body, Compression::fast()).read_to_end(&mut bytes);
            outcome.expect("reading from memory cannot fail");
            bytes.into()
        };
        self.compressed.get_or_init(compress).clone()
    }
}

pub struct Reply {
    pub head: String,
    pub body: Arc<[u8]>,
}

/// `None` until `bytes` holds enough of a request to decide the reply.
pub fn answer(bytes: &[u8], route: &dyn Fn(&str) -> Page) -> Option<Reply> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = Request::new(&mut headers);
    let page = match request.parse(bytes) {
        Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            Page::plain(Status::TooLarge, "the request is too large")
        }
        Ok(_) if request.version == Some(1) && values(&request, "host").count() != 1 => {
            Page::plain(Status::BadRequest, "HTTP/1.1 needs one Host header")
        }
        Ok(_) if matches!(request.method?, "GET" | "HEAD") => route(path_of(request.path?)),
        Ok(_) => Page::plain(Status::MethodNotAllowed, "use GET"),
        Err(error) => Page::plain(Status::BadRequest, &error.to_string()),
    };
    let (encoding, body) = match accepts_gzip(&request) {
        true => ("Content-Encoding: gzip\r\n", page.compressed()),
        false => ("", page.body),
    };
    let head = format!(
        "HTTP/1.1 {}\r\nDate: {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{encoding}\
         Vary: Accept-Encoding\r\nAllow: GET, HEAD\r\nX-Content-Type-Options: nosniff\r\n\
         Connection: close\r\n\r\n",
        page.status,
        httpdate::fmt_http_date(SystemTime::now()),
        page.content_type,
        body.len()
    );
    let body = match request.method {
        Some("HEAD") => Arc::default(),
        _ => body,
    };
    Some(Reply { head, body })
}

fn values<'a>(request: &'a Request, name: &'a str) -> impl Iterator<Item = &'a str> {
    let named = (request.headers.iter()).filter(move |it| it.name.eq_ignore_ascii_case(name));
    named.filter_map(|header| str::from_utf8(header.value).ok())
}

/// A proxy may pass on the whole URL.
fn path_of(target: &str) -> &str {
    let target = target.split_once('?').map_or(target, |(before, _)| before);
    match target.strip_prefix("http://") {
        Some(rest) => rest.find('/').map_or("/", |start| &rest[start..]),
        None => target,
    }
}

fn accepts_gzip(request: &Request) -> bool {
    let mut codings = values(request, "accept-encoding").flat_map(|it| it.split(','));
    codings.any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight.split_once('=').map(|(_, it)| it.trim().parse());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(Ok(0.0_f32))
    })
}
