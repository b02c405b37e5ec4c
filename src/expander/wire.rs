//! Protobuf fields, read straight off a gRPC body.

use bytes::{Buf, Bytes};
use bytes_utils::SegmentedBuf;
use bytesize::ByteSize;
use http_body::Body;
use http_body_util::BodyExt;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the request is {size}, over the limit of {limit}: raise --max-request-size")]
    TooLarge { size: ByteSize, limit: ByteSize },
    #[error("the requests in progress hold more distinct pods and nodes than fit in {0}")]
    TooMuch(ByteSize),
    #[error("the request is malformed: {0}")]
    Malformed(&'static str),
    #[error("the request broke off before its end")]
    Incomplete,
}

pub enum Value {
    Varint(u64),
    /// This many bytes follow, to be read or skipped.
    Bytes(usize),
}

pub struct Wire<B> {
    body: B,
    /// The frames that have arrived and are not yet consumed, as the transport cut them.
    arrived: SegmentedBuf<Bytes>,
    position: usize,
}

impl<B: Body<Data = Bytes> + Unpin> Wire<B> {
    /// Reads the gRPC prefix, and returns the position at which the message ends.
    pub async fn open(body: B, limit: ByteSize) -> Result<(Self, usize), Refusal> {
        let mut wire = Self { body, arrived: SegmentedBuf::new(), position: 0 };
        wire.await_bytes(5).await?;
        let (compressed, length) = (wire.arrived.get_u8(), wire.arrived.get_u32());
        let size = ByteSize(length.into());
        if compressed != 0 {
            Err(Refusal::Malformed("compression is not supported"))
        } else if size > limit {
            Err(Refusal::TooLarge { size, limit })
        } else {
            Ok((wire, length as usize))
        }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// The next field of the message that ends at `end`.
    pub async fn field(&mut self, end: usize) -> Result<Option<(u64, Value)>, Refusal> {
        if self.position == end {
            return Ok(None);
        }
        let key = self.varint(end).await?;
        let length = match key & 7 {
            0 => return Ok(Some((key >> 3, Value::Varint(self.varint(end).await?)))),
            1 => 8,
            2 => self.varint(end).await?,
            5 => 4,
            _ => return Err(Refusal::Malformed("a field has an unknown wire type")),
        };
        match usize::try_from(length) {
            Ok(length) if length <= end - self.position => {
                Ok(Some((key >> 3, Value::Bytes(length))))
            }
            _ => Err(OVERRUN),
        }
    }

    async fn await_bytes(&mut self, length: usize) -> Result<(), Refusal> {
        while self.arrived.remaining() < length {
            let frame = self.body.frame().await.and_then(Result::ok).ok_or(Refusal::Incomplete)?;
            self.arrived.push(frame.into_data().map_err(|_| Refusal::Incomplete)?);
        }
        Ok(())
    }

    /// They are copied only if they lie in more than one frame.
    pub async fn bytes(&mut self, length: usize) -> Result<Bytes, Refusal> {
        self.await_bytes(length).await?;
        self.position += length;
        Ok(self.arrived.copy_to_bytes(length))
    }

    pub async fn skip(&mut self, mut length: usize) -> Result<(), Refusal> {
        while length > 0 {
            self.await_bytes(1).await?;
            let step = length.min(self.arrived.remaining());
            self.arrived.advance(step);
            self.position += step;
            length -= step;
        }
        Ok(())
    }

    async fn varint(&mut self, end: usize) -> Result<u64, Refusal> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            if self.position == end {
                return Err(OVERRUN);
            }
            self.await_bytes(1).await?;
            let byte = self.arrived.get_u8();
            self.position += 1;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Refusal::Malformed("a number is longer than ten bytes"))
    }
}

const OVERRUN: Refusal = Refusal::Malformed("a field runs past the end of its message");
