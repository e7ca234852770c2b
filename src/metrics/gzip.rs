//! Compresses a scrape in pieces that each start afresh.
//!
//! Given more at once, zlib slides its window along, and in a build for size that takes longer than
//! the compression itself. Our lines repeat only their neighbours, so the result is hardly larger.

use std::io;

use bytes::Bytes;
use flate2::{Compress, Compression, FlushCompress};

const WINDOW_BITS: u8 = 15;
/// zlib slides just short of twice its window.
const PIECE_BYTES: usize = 60 << 10;
/// More than any piece can become, so that one call always takes all of it.
const ROOM_BYTES: usize = 2 * PIECE_BYTES;

pub struct Gzip {
    stream: Compress,
    packed: Vec<u8>,
}

impl Gzip {
    pub fn new() -> Self {
        Self { stream: Compress::new_gzip(Compression::fast(), WINDOW_BITS), packed: Vec::new() }
    }

    pub fn pack(&mut self, text: &[u8]) -> io::Result<Bytes> {
        for piece in text.chunks(PIECE_BYTES) {
            self.add(piece, FlushCompress::Full)?;
        }
        let packed = Bytes::copy_from_slice(&self.packed);
        self.packed.clear();
        Ok(packed)
    }

    pub fn finish(mut self) -> io::Result<Bytes> {
        self.add(&[], FlushCompress::Finish)?;
        Ok(self.packed.into())
    }

    fn add(&mut self, piece: &[u8], flush: FlushCompress) -> io::Result<()> {
        self.packed.reserve(ROOM_BYTES);
        let taken_before = self.stream.total_in();
        self.stream.compress_vec(piece, &mut self.packed, flush)?;
        if self.stream.total_in() - taken_before < piece.len() as u64 {
            return Err(io::Error::other("a piece of the scrape outgrew its room"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::read::GzDecoder;

    use super::*;

    #[test]
    fn chunks_of_any_size_and_content_come_back_whole_from_one_stream() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<u8> = (0..5 * PIECE_BYTES).map(|_| random.u8(..)).collect();
        let lines = "nvke_controller_joined_nodes 3\n".repeat(20_000);
        let chunks: [&[u8]; 5] = [b"", lines.as_bytes(), &noise, b"", &noise[..PIECE_BYTES + 1]];

        let mut gzip = Gzip::new();
        let mut stream = Vec::new();
        for chunk in chunks {
            stream.extend(gzip.pack(chunk).unwrap());
        }
        stream.extend(gzip.finish().unwrap());

        let mut unpacked = Vec::new();
        GzDecoder::new(&stream[..]).read_to_end(&mut unpacked).unwrap();
        assert!(unpacked == chunks.concat());
    }
}
