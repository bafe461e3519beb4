//! Serving a batch: requests to a lane handler that lie side by side in mapped memory.

use bytemuck::Pod;
use dwell_shared::packet::BatchRequest;

use crate::hardware;
use crate::primitives::Chunk;

/// The words of requests that a lane loads at once. Each load is a trip over the bus, so they must overlap.
const HELD_WORDS: usize = 16;

/// Has each of the block's lanes serve its share of a batch, whose requests are `stride` bytes apart.
///
/// # Safety
///
/// The batch must be the device's to use, with that many requests for `handler` and room for their replies.
#[inline(always)]
pub unsafe fn serve<R: Pod>(lanes: usize, batch: BatchRequest, stride: usize, handler: impl Fn(*const u8) -> R) {
    let [count, lanes] = [batch.count as u32, lanes as u32];
    let request = |i: u32| hardware::in_buffer(batch.requests).wrapping_add(i as usize * stride).cast_const();
    // SAFETY: the replies have room for `count` values, and start at a multiple of 16 bytes.
    let reply = |i: u32, value: R| unsafe {
        copy_item::<true>(
            hardware::in_buffer(batch.replies).add(i as usize * size_of::<R>()),
            (&raw const value).cast(),
            size_of::<R>(),
        );
    };
    let words = stride.div_ceil(size_of::<u32>());
    let held = (HELD_WORDS / words.max(1)).clamp(1, 8) as u32;
    let mut first = hardware::lane() as u32;
    while first < count {
        if held == 1 {
            reply(first, handler(request(first)));
        } else {
            let mut queue = [Chunk(0); HELD_WORDS * size_of::<u32>() / size_of::<Chunk>()];
            let queue = queue.as_mut_ptr().cast::<u32>();
            for place in 0..held {
                // SAFETY: the request is one of the batch's, and the queue has room for `held` of them.
                unsafe {
                    copy_item::<false>(
                        queue.add(place as usize * words).cast(),
                        request((first + place * lanes).min(count - 1)),
                        stride,
                    )
                };
            }
            // The queue moves up, so that it stays in registers with only one copy of the handler.
            for i in (0..held).map(|place| first + place * lanes).take_while(|&i| i < count) {
                reply(i, handler(queue.cast()));
                // SAFETY: both words are within the queue.
                (words..HELD_WORDS).for_each(|word| unsafe { queue.add(word - words).write(queue.add(word).read()) });
            }
        }
        first += held * lanes;
    }
}

/// Copies a request or a reply in the widest units that divide its size, since each narrow access to mapped memory is a
/// transfer of its own. The item in mapped memory must be one of an array that starts at a multiple of 16 bytes.
#[inline(always)]
unsafe fn copy_item<const TO_HOST: bool>(to: *mut u8, from: *const u8, size: usize) {
    macro_rules! by {
        ($unit:ty) => {
            for i in 0..size / size_of::<$unit>() {
                // SAFETY: the unit lies within both items, and the one in mapped memory is aligned to it.
                unsafe {
                    let (to, from) = (to.cast::<$unit>().add(i), from.cast::<$unit>().add(i));
                    if TO_HOST { to.write(from.read_unaligned()) } else { to.write_unaligned(from.read()) }
                }
            }
        };
    }
    match size.trailing_zeros() {
        0 => by!(u8),
        1 => by!(u16),
        2 => by!(u32),
        3 => by!(u64),
        _ => by!(Chunk),
    }
}
