//! The events that rounds carry. Each holds one number, which a listener has to read all of it to get.

pub trait Payload: Clone + Send + Sync + Unpin + 'static {
    fn new(value: u64) -> Self;
    fn value(&self) -> u64;
}

impl<const WORDS: usize> Payload for [u64; WORDS] {
    #[inline]
    fn new(value: u64) -> Self {
        [value; WORDS]
    }

    #[inline]
    fn value(&self) -> u64 {
        self.iter().fold(0, |value, word| value | word)
    }
}
