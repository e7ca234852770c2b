//! Sends the end of a TLS handshake in one packet with HTTP/2's first frames, which mostly include
//! the request.
//!
//! Left alone they would send three, and each costs both ends a wake-up, and a relay two.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

use crate::tunnel::BoxStream;

/// Room for our certificate and a request. More than this is sent at once.
const HELD_BYTES: usize = 2 << 10;

pub struct Packing {
    stream: BufWriter<BoxStream>,
    holding: Holding,
}

#[derive(PartialEq)]
enum Holding {
    /// During the handshake, until it must wait for an answer.
    UntilRead,
    UntilFlush,
    Nothing,
}

impl Packing {
    pub fn new(stream: BoxStream) -> Self {
        Self { stream: BufWriter::with_capacity(HELD_BYTES, stream), holding: Holding::UntilRead }
    }

    pub fn end_handshake(&mut self) {
        self.holding = Holding::UntilFlush;
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match self.holding {
            Holding::UntilRead | Holding::UntilFlush => Pin::new(&mut self.stream),
            // No flush follows an alert, so a buffer would swallow it.
            Holding::Nothing => Pin::new(self.stream.get_mut()),
        }
    }
}

impl AsyncRead for Packing {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.holding == Holding::UntilRead {
            ready!(self.writer().poll_flush(context))?;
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
        self.writer().poll_write(context, bytes)
    }

    /// rustls makes one try at sending an alert, which may not be the first of its records.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        records: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write_vectored(context, records)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.holding != Holding::UntilRead {
            ready!(self.writer().poll_flush(context))?;
            self.holding = Holding::Nothing;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_shutdown(context)
    }
}
