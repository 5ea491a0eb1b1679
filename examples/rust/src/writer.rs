//! A safe wrapper of the parts of `writer.h` that the example uses.

use std::ffi::{c_char, c_int, c_void, CStr, CString};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};

type Handle = *mut c_void;
type Message = *mut [c_char; 512];

#[rustfmt::skip]
extern "C" {
    fn writer_load(path: *const c_char, kernels: *const c_char, weights: *mut Handle, error: Message) -> c_int;
    fn writer_unload(weights: Handle);
    fn writer_open(weights: Handle, options: *const c_void, session: *mut Handle, error: Message) -> c_int;
    fn writer_close(session: Handle);
    fn writer_state_size() -> usize;
    fn writer_save(session: Handle, data: *mut u8, size: usize, error: Message) -> c_int;
    fn writer_restore(session: Handle, data: *const u8, size: usize, error: Message) -> c_int;
    fn writer_forward_shapes(ids_shape: &[i64; 2], result_shape: &mut [i64; 1], error: Message) -> c_int;
    fn writer_forward(
        session: Handle, ids: *const i64, ids_shape: &[i64; 2],
        result: *mut f32, result_capacity: usize, error: Message,
    ) -> c_int;
}

fn check(call: impl FnOnce(Message) -> c_int) -> Result<(), String> {
    let mut message = [0; 512];
    match call(&mut message) {
        0 => Ok(()),
        _ => Err(unsafe { CStr::from_ptr(message.as_ptr()) }.to_string_lossy().into()),
    }
}

pub struct Weights(Handle);

impl Weights {
    pub fn load(path: &str) -> Result<Self, String> {
        let path = CString::new(path).map_err(|error| error.to_string())?;
        let mut handle = null_mut();
        check(|error| unsafe { writer_load(path.as_ptr(), null(), &mut handle, error) })?;
        Ok(Self(handle))
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        unsafe { writer_unload(self.0) }
    }
}

/// It borrows its weights, so it cannot outlive them.
pub struct Session<'a>(Handle, PhantomData<&'a Weights>);

impl<'a> Session<'a> {
    pub fn open(weights: &'a Weights) -> Result<Self, String> {
        let mut handle = null_mut();
        check(|error| unsafe { writer_open(weights.0, null(), &mut handle, error) })?;
        Ok(Self(handle, PhantomData))
    }

    /// Appends the tokens to the cache, and scores each token that could come next.
    pub fn forward(&mut self, ids: &[i64]) -> Result<Vec<f32>, String> {
        let (shape, mut result_shape) = ([1, ids.len() as i64], [0]);
        check(|error| unsafe { writer_forward_shapes(&shape, &mut result_shape, error) })?;
        let mut scores = vec![0.0; result_shape[0] as usize];
        let (result, capacity) = (scores.as_mut_ptr(), scores.len());
        check(|error| unsafe { writer_forward(self.0, ids.as_ptr(), &shape, result, capacity, error) })?;
        Ok(scores)
    }

    pub fn save(&self) -> Result<Vec<u8>, String> {
        let mut saved = vec![0; unsafe { writer_state_size() }];
        check(|error| unsafe { writer_save(self.0, saved.as_mut_ptr(), saved.len(), error) })?;
        Ok(saved)
    }

    pub fn restore(&mut self, saved: &[u8]) -> Result<(), String> {
        check(|error| unsafe { writer_restore(self.0, saved.as_ptr(), saved.len(), error) })
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        unsafe { writer_close(self.0) }
    }
}
