//! Sends the end of a TLS handshake in one packet with the first request.
//!
//! TLS and HTTP/2 would send three, and each costs both ends a wake-up, and a relay two.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

use crate::tunnel::BoxStream;

/// Room for our certificate and a request. More than this is sent at once.
const HELD_BYTES: usize = 2 << 10;

/// During the handshake it sends only when it must wait for an answer, and afterwards at each flush.
pub struct Packing {
    stream: BufWriter<BoxStream>,
    is_handshaking: bool,
}

impl Packing {
    pub fn new(stream: BoxStream) -> Self {
        Self { stream: BufWriter::with_capacity(HELD_BYTES, stream), is_handshaking: true }
    }

    pub fn end_handshake(&mut self) {
        self.is_handshaking = false;
    }
}

impl AsyncRead for Packing {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.is_handshaking {
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        }
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Packing {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    /// rustls makes one try at sending an alert, which may not be the first of its records.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        records: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, records)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_handshaking {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
