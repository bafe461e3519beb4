//! An HTTP parser. The answers are from the crate's `test_request_headers` and `test_response_simple`.

use core::hint::black_box;

use httparse::{EMPTY_HEADER, Request, Response, Status};

use crate::data::{digest, digest_all};
use crate::record::Known;

shard! {
    Httparse, "httparse";

    known_request() => {
        let mut headers = [EMPTY_HEADER; 4];
        let mut request = Request::new(&mut headers);
        let status = request.parse(black_box(b"GET / HTTP/1.1\r\nHost: foo.com\r\nCookie: \r\n\r\n"));
        let headers = request.headers.iter().map(|header| (header.name, header.value));
        Known(
            status.is_ok_and(|status| status.is_complete())
                && (request.method, request.path, request.version) == (Some("GET"), Some("/"), Some(1))
                && headers.eq([("Host", &b"foo.com"[..]), ("Cookie", b"")])
        )
    };
    known_response() => {
        let mut response = Response::new(&mut []);
        let status = response.parse(black_box(b"HTTP/1.1 200 OK\r\n\r\n"));
        Known(status == Ok(Status::Complete(19)) && (response.code, response.reason) == (Some(200), Some("OK")))
    };
    damaged_request(at: u8, byte: u8, cut: u8) => {
        let mut text = *b"POST /search?q=gpu&page=2 HTTP/1.1\r\nHost: example.org\r\nAccept:  text/plain \r\n\r\nbody";
        text[usize::from(at) % text.len()] = byte;
        let mut headers = [EMPTY_HEADER; 4];
        let mut request = Request::new(&mut headers);
        let status = request.parse(&text[..text.len() - usize::from(cut % 8)]);
        let status = status.map(|status| status.is_complete().then(|| status.unwrap())).map_err(|error| error as u8);
        let headers = digest_all(request.headers.iter().map(|header| (header.name, header.value)));
        digest((status, request.method, request.path, headers))
    };
}
