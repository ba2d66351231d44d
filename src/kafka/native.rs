//! The calls of librdkafka that `rdkafka` lacks, or wraps in a way that we cannot use. All `unsafe` is here.

use std::ffi::{CStr, CString, c_char};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, TopicPartitionList};

use super::TopicInfo;
use super::errors::by_code;
use crate::connector::{Fault, Result};
use crate::record::Header;

/// Frees a librdkafka object when dropped.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the pointer came from the constructor that matches this destructor, and has no other owner.
            unsafe { self.1(self.0) }
        }
    }
}

/// Sends what is queued without lingering, and says whether all of it was answered in time.
/// `rdkafka`'s own flush takes at least 100 ms.
pub fn flush<C: ClientContext>(client: &Client<C>, timeout: Duration) -> bool {
    // SAFETY: the handle lives as long as `client`.
    let code = unsafe { sys::rd_kafka_flush(client.native_ptr(), timeout.as_millis() as i32) };
    RDKafkaErrorCode::from(code) == RDKafkaErrorCode::NoError
}

/// The partition that our producers, like Java's, choose for a key.
pub fn partition_for(key: &[u8], partition_count: i32) -> i32 {
    // SAFETY: this partitioner reads only the key, for its stated length, and the count.
    unsafe {
        sys::rd_kafka_msg_partitioner_murmur2(
            ptr::null(),
            key.as_ptr().cast(),
            key.len(),
            partition_count.max(1),
            ptr::null_mut(),
            ptr::null_mut(),
        )
    }
}

/// `rdkafka` panics on a header name that is not UTF-8.
pub fn headers(message: &BorrowedMessage) -> Vec<Header> {
    let mut found = Vec::new();
    let (mut list, mut name, mut value, mut length) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
    let succeeded = |code| RDKafkaErrorCode::from(code) == RDKafkaErrorCode::NoError;
    // SAFETY: the list, its names and its values belong to the message, and are copied while it is borrowed.
    unsafe {
        if succeeded(sys::rd_kafka_message_headers(message.ptr(), &mut list)) {
            while succeeded(sys::rd_kafka_header_get_all(list, found.len(), &mut name, &mut value, &mut length)) {
                let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), length).to_vec());
                found.push(Header { name: CStr::from_ptr(name).to_bytes().to_vec(), value });
            }
        }
    }
    found
}

/// `rdkafka` panics on commit metadata that is not UTF-8.
pub fn has_metadata(list: &TopicPartitionList, index: usize, expected: &[u8]) -> bool {
    if index >= list.count() {
        return false;
    }
    // SAFETY: the index is within the list, which owns each element's metadata of the stated size.
    unsafe {
        let element = &*(*list.ptr()).elems.add(index);
        !element.metadata.is_null()
            && slice::from_raw_parts(element.metadata.cast::<u8>(), element.metadata_size) == expected
    }
}

/// `rdkafka` has no call that gives topic ids. Topics that do not exist are left out.
pub fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    names: &[&str],
    timeout: Duration,
) -> Result<Vec<TopicInfo>> {
    let owned: Vec<CString> = names.iter().filter_map(|name| CString::new(*name).ok()).collect();
    let mut pointers: Vec<*const c_char> = owned.iter().map(|name| name.as_ptr()).collect();
    let (handle, timeout_ms) = (client.native_ptr(), timeout.as_millis() as i32);
    let mut reason = [0; 256];
    // SAFETY: each object outlives the calls that use it, and all that is read from the event is copied before it is freed.
    unsafe {
        let text = |pointer: *const c_char| {
            if pointer.is_null() { String::new() } else { CStr::from_ptr(pointer).to_string_lossy().into_owned() }
        };
        let topics = Owned(
            sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len()),
            sys::rd_kafka_TopicCollection_destroy,
        );
        let options = Owned(
            sys::rd_kafka_AdminOptions_new(handle, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY),
            sys::rd_kafka_AdminOptions_destroy,
        );
        let queue = Owned(sys::rd_kafka_queue_new(handle), sys::rd_kafka_queue_destroy);
        sys::rd_kafka_AdminOptions_set_request_timeout(options.0, timeout_ms, reason.as_mut_ptr(), reason.len());
        sys::rd_kafka_DescribeTopics(handle, topics.0, options.0, queue.0);

        let event = Owned(sys::rd_kafka_queue_poll(queue.0, timeout_ms * 2), sys::rd_kafka_event_destroy);
        let result = sys::rd_kafka_event_DescribeTopics_result(event.0);
        if result.is_null() {
            return Err(Fault::Unavailable.error("Kafka did not answer a request for topics"));
        }
        match sys::rd_kafka_event_error(event.0).into() {
            RDKafkaErrorCode::NoError => {}
            code => return Err(by_code(code, &text(sys::rd_kafka_event_error_string(event.0)))),
        }
        let mut count = 0;
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let mut found = Vec::new();
        for description in (0..count).map(|index| *descriptions.add(index)) {
            let name = text(sys::rd_kafka_TopicDescription_name(description));
            match sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(description)).into() {
                RDKafkaErrorCode::NoError => {}
                RDKafkaErrorCode::UnknownTopicOrPartition => continue,
                code => return Err(by_code(code, &format!("topic {name}: {code}"))),
            }
            let id = sys::rd_kafka_TopicDescription_topic_id(description);
            let has_id =
                sys::rd_kafka_Uuid_most_significant_bits(id) != 0 || sys::rd_kafka_Uuid_least_significant_bits(id) != 0;
            let id = if has_id { text(sys::rd_kafka_Uuid_base64str(id)) } else { String::new() };
            let mut partition_count = 0;
            sys::rd_kafka_TopicDescription_partitions(description, &mut partition_count);
            found.push(TopicInfo { name: name.into(), id, partition_count: partition_count as i32 });
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(found)
    }
}

/// Makes a client's in-process broker answer admin requests, and admit the first member of a group at once.
pub fn prepare_mock<C: ClientContext>(client: &Client<C>) {
    // SAFETY: the mock cluster, if there is one, lives as long as `client`.
    unsafe {
        let cluster = sys::rd_kafka_handle_mock_cluster(client.native_ptr());
        if !cluster.is_null() {
            sys::rd_kafka_mock_set_controller_id(cluster, 1);
            sys::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
        }
    }
}
