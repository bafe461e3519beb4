//! Bulk messages that validate themselves.
//!
//! A packet is 64-bit words: an id, the payload's length, a checksum, and the payload. Tags would
//! double a large message, so the checksum stands in for them. A packet that has partly arrived, is
//! left from an earlier id, or is damaged passes with a chance of about 2⁻⁶⁴, and never if only one
//! payload word is wrong. The checksum does not resist forgery.

/// Words before the payload.
pub const HEADER_WORDS: usize = 3;

/// What the payload's word `index` adds to the checksum. The sum wraps, so lanes can add in any order.
#[doc(hidden)]
#[inline(always)]
pub const fn term(index: usize, word: u64) -> u64 {
    mix(word ^ (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// The header of a payload whose terms add up to `sum`.
#[doc(hidden)]
#[inline(always)]
pub const fn header(id: u64, len: usize, sum: u64) -> [u64; HEADER_WORDS] {
    [id, len as u64, mix(mix(!id) ^ len as u64).wrapping_add(sum)]
}

/// SplitMix64's finaliser, which maps no two words to one.
#[inline(always)]
const fn mix(x: u64) -> u64 {
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

fn sum(payload: &[u64]) -> u64 {
    payload.iter().enumerate().fold(0, |sum, (index, &word)| sum.wrapping_add(term(index, word)))
}

/// Writes a packet at the start of `packet`. Panics if that is shorter than the header and the payload.
pub fn seal(packet: &mut [u64], id: u64, payload: &[u64]) {
    assert!(packet.len() >= HEADER_WORDS + payload.len(), "the packet has no room for its header and payload");
    packet[..HEADER_WORDS].copy_from_slice(&header(id, payload.len(), sum(payload)));
    packet[HEADER_WORDS..][..payload.len()].copy_from_slice(payload);
}

/// The payload, if `packet` starts with a whole packet that has this id.
pub fn open(packet: &[u64], id: u64) -> Option<&[u64]> {
    let (found, rest) = packet.split_first_chunk()?;
    let payload = rest.get(..found[1] as usize)?;
    (*found == header(id, payload.len(), sum(payload))).then_some(payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_packet_with_the_right_id_opens() {
        let mut old = [0; 8];
        let mut new = [0; 8];
        assert_eq!(open(&old, 0), None);
        seal(&mut old, 0, &[1, 2, 3, 4, 5]);
        seal(&mut new, 1, &[2, 1, 0, 0, 0]);
        assert_eq!((open(&new, 1), open(&new, 0), open(&new[..7], 1)), (Some(&new[3..]), None, None));
        for arrived in 0..u8::MAX {
            let torn: [u64; 8] = core::array::from_fn(|i| if arrived >> i & 1 == 1 { new[i] } else { old[i] });
            assert_eq!(open(&torn, 1).is_some(), torn == new);
        }
        for bit in 0..8 * 64 {
            let mut damaged = new;
            damaged[bit / 64] ^= 1 << (bit % 64);
            assert_eq!(open(&damaged, 1), None);
        }
    }
}
