//! Text on its way to the socket, in chunks.

use std::{collections::VecDeque, io};

use bytes::Bytes;

use super::families::{PREFIX, header};

const CHUNK_BYTES: usize = 256 << 10;
/// More than the longest node's lines, so that a chunk never grows.
const CHUNK_SLACK: usize = 16 << 10;

pub struct Output<'a> {
    chunk: Vec<u8>,
    emit: &'a mut dyn FnMut(Bytes) -> io::Result<()>,
    /// Reused once the socket is done with them, since fresh memory costs a page fault for each 4 KiB.
    emitted: VecDeque<Bytes>,
}

impl<'a> Output<'a> {
    pub fn new(emit: &'a mut dyn FnMut(Bytes) -> io::Result<()>) -> Self {
        Self {
            chunk: Vec::with_capacity(CHUNK_BYTES + CHUNK_SLACK),
            emit,
            emitted: VecDeque::new(),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        (self.emit)(self.chunk.into())
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        self.chunk.extend_from_slice(text.as_bytes());
    }

    #[inline(always)]
    pub fn sample(&mut self, parts: &[&str], value: i64) {
        parts.iter().for_each(|part| self.push(part));
        match value {
            0 => self.push("0\n"),
            1 => self.push("1\n"),
            _ => {
                self.push(itoa::Buffer::new().format(value));
                self.chunk.push(b'\n');
            }
        }
    }

    /// A family whose samples have a cluster and, unless `label` is empty, a value for that.
    pub fn cluster_family<'s>(
        &mut self,
        name: &str,
        label: &str,
        clusters: impl Iterator<Item = (&'s str, Vec<(&'s str, i64)>)>,
    ) -> io::Result<()> {
        self.push(&header(name));
        let start = [PREFIX, name, "{tenant_cluster=\""].concat();
        let label = if label.is_empty() { String::new() } else { format!("\",{label}=\"") };
        for (cluster, samples) in clusters {
            for (labelled, value) in samples {
                self.sample(&[&start, cluster, &label, labelled, "\"} "], value);
                self.emit_if_full()?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn emit_if_full(&mut self) -> io::Result<()> {
        if self.chunk.len() < CHUNK_BYTES {
            return Ok(());
        }
        let spare = self.emitted.pop_front_if(|oldest| oldest.is_unique()).map(Vec::from);
        let mut next = spare.unwrap_or_else(|| Vec::with_capacity(CHUNK_BYTES + CHUNK_SLACK));
        next.clear();
        let full = Bytes::from(std::mem::replace(&mut self.chunk, next));
        self.emitted.push_back(full.clone());
        (self.emit)(full)
    }
}
