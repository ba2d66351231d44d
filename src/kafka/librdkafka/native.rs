//! The calls of librdkafka that `rdkafka` lacks, or wraps in a way that we cannot use. All `unsafe` is here.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::errors::classify_code;
use super::token::OAuthToken;
use super::topic_info::TopicInfo;
use crate::connector::{Error, Fault, Result, TopicPartition};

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

/// Returns the beginning or the end of each partition that has a leader. It makes one request to each broker, where
/// `rdkafka` makes two for each partition.
pub fn partition_offsets<C: ClientContext>(
    client: &Client<C>,
    partitions: &[TopicPartition],
    which: Offset,
    timeout: Duration,
) -> KafkaResult<Vec<Option<i64>>> {
    let mut list = TopicPartitionList::with_capacity(partitions.len());
    for partition in partitions {
        list.add_partition(&partition.topic, partition.number).set_offset(which)?;
    }
    // SAFETY: the handle lives as long as `client`, and the list outlives the call that fills it.
    let code = unsafe { sys::rd_kafka_offsets_for_times(client.native_ptr(), list.ptr(), timeout.as_millis() as i32) };
    let number = |offset| if let Offset::Offset(number) = offset { Some(number) } else { None };
    match RDKafkaErrorCode::from(code) {
        RDKafkaErrorCode::NoError => Ok(list.elements().iter().map(|element| number(element.offset())).collect()),
        code => Err(KafkaError::MetadataFetch(code)),
    }
}

/// Returns the partition that our producers, like Java's, choose for a key.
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

/// Returns the name and the value of each header. `rdkafka` panics on a name that is not UTF-8.
pub fn headers<'a>(message: &'a BorrowedMessage) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    let succeeded = |code| code == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
    let mut list = ptr::null_mut();
    // SAFETY: the message is alive while it is borrowed.
    let has_list = succeeded(unsafe { sys::rd_kafka_message_headers(message.ptr(), &mut list) });
    (0..).map_while(move |index| {
        let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the list, its names and its values belong to the message, which is borrowed for `'a`.
        unsafe {
            (has_list && succeeded(sys::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length))).then(
                || {
                    (
                        CStr::from_ptr(name).to_bytes(),
                        (!value.is_null()).then(|| slice::from_raw_parts(value.cast(), length)),
                    )
                },
            )
        }
    })
}

/// Returns whether an offset in the list has this metadata. `rdkafka` panics on commit metadata that is not UTF-8.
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

/// # Safety
/// The pointer is null, or points to a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: by this function's contract.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Fault::Misconfigured.error("Kafka takes no text with a NUL character; remove it"))
}

/// librdkafka never forgets a request that waits for a group's coordinator. If it has timed out by the time that one
/// appears, freed memory is used. So such a request is given the most time there is, and whoever stops waiting for it
/// must drop the client.
const MAX_REQUEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// Makes the admin request that `send` starts, and gives its answer unless that is an error.
fn admin_request<C: ClientContext>(
    client: &Client<C>,
    subject: &str,
    timeout: Duration,
    max_wait: Duration,
    send: impl FnOnce(*mut sys::rd_kafka_t, *const sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
) -> Result<Owned<sys::rd_kafka_event_t>> {
    let (handle, timeout_ms) = (client.native_ptr(), timeout.as_millis() as i32);
    let mut reason = [0; 256];
    // SAFETY: the handle lives as long as `client`, and the options and the queue outlive the calls that use them.
    unsafe {
        let options = Owned(
            sys::rd_kafka_AdminOptions_new(handle, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY),
            sys::rd_kafka_AdminOptions_destroy,
        );
        let queue = Owned(sys::rd_kafka_queue_new(handle), sys::rd_kafka_queue_destroy);
        sys::rd_kafka_AdminOptions_set_request_timeout(options.0, timeout_ms, reason.as_mut_ptr(), reason.len());
        send(handle, options.0, queue.0);
        let event = Owned(sys::rd_kafka_queue_poll(queue.0, max_wait.as_millis() as i32), sys::rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(unanswered(subject));
        }
        match sys::rd_kafka_event_error(event.0).into() {
            RDKafkaErrorCode::NoError => Ok(event),
            code => Err(classify_code(code, &text(sys::rd_kafka_event_error_string(event.0)))),
        }
    }
}

fn unanswered(subject: &str) -> Error {
    Fault::Unavailable.error(format!("Kafka did not answer a request for {subject}"))
}

/// Gives a client a token. `rdkafka` sets one only while the client is polled, and without extensions.
pub fn set_token<C: ClientContext>(client: &Client<C>, token: &OAuthToken) -> Result<()> {
    let (value, subject) = (c_string(&token.text)?, c_string(&token.subject)?);
    let extensions = token.extensions.iter().flat_map(|(name, value)| [name, value]).map(|part| c_string(part));
    let extensions = extensions.collect::<Result<Vec<_>>>()?;
    let mut pointers: Vec<*const c_char> = extensions.iter().map(|part| part.as_ptr()).collect();
    let mut reason = [0; 256];
    // SAFETY: the handle lives as long as `client`, and librdkafka copies the strings.
    let code = unsafe {
        sys::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.expires_ms,
            subject.as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            reason.as_mut_ptr(),
            reason.len(),
        )
    };
    match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        _ => Err(Fault::Unavailable.error("the token has expired, or it or an extension holds a forbidden character")),
    }
}

/// Returns the id that the coordinator gave a consumer.
pub fn member_id<C: ClientContext>(client: &Client<C>) -> String {
    // SAFETY: the handle lives as long as `client`. The string is ours, and is copied before it is freed.
    unsafe {
        let pointer = sys::rd_kafka_memberid(client.native_ptr());
        let id = text(pointer);
        sys::rd_kafka_mem_free(client.native_ptr(), pointer.cast());
        id
    }
}

/// A consumer group, as its coordinator sees it.
pub struct GroupDescription {
    pub is_stable: bool,
    /// Each member's id, and the numbers of its partitions.
    pub members: Vec<(String, BTreeSet<i32>)>,
    /// The `group.instance.id` of each member, which is empty unless it is a static one.
    pub instances: Vec<String>,
}

/// Describes one group; `rdkafka` can only ask every broker for every group. After an error, drop the client: see
/// [`MAX_REQUEST_TIMEOUT`].
pub fn describe_group<C: ClientContext>(client: &Client<C>, name: &str, timeout: Duration) -> Result<GroupDescription> {
    let owned = c_string(name)?;
    // SAFETY: the name outlives the request, and all that is read from the event is copied before it is freed.
    unsafe {
        let event = admin_request(client, "a group", MAX_REQUEST_TIMEOUT, timeout, |handle, options, queue| {
            sys::rd_kafka_DescribeConsumerGroups(handle, &mut owned.as_ptr(), 1, options, queue)
        })?;
        let result = sys::rd_kafka_event_DescribeConsumerGroups_result(event.0).as_ref();
        let mut count = 0;
        let groups = result.map(|result| sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count));
        let group = *groups.filter(|_| count == 1).ok_or_else(|| unanswered("a group"))?;
        match sys::rd_kafka_error_code(sys::rd_kafka_ConsumerGroupDescription_error(group)).into() {
            RDKafkaErrorCode::NoError => {}
            code => return Err(classify_code(code, &format!("group {name}: {code}"))),
        }
        let members = (0..sys::rd_kafka_ConsumerGroupDescription_member_count(group))
            .map(|index| sys::rd_kafka_ConsumerGroupDescription_member(group, index));
        let member = |member| {
            let list = sys::rd_kafka_MemberAssignment_partitions(sys::rd_kafka_MemberDescription_assignment(member));
            let numbers = elements(list).iter().map(|element| element.partition).collect();
            (text(sys::rd_kafka_MemberDescription_consumer_id(member)), numbers)
        };
        Ok(GroupDescription {
            is_stable: sys::rd_kafka_ConsumerGroupDescription_state(group)
                == sys::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_STABLE,
            members: members.clone().map(member).collect(),
            instances: members.map(|member| text(sys::rd_kafka_MemberDescription_group_instance_id(member))).collect(),
        })
    }
}

/// Returns every offset of a group, with its metadata. `rdkafka` gives only those of partitions that are named. The
/// client must have a group of its own, or librdkafka follows a null pointer when a coordinator has moved. After an
/// error, drop the client: see [`MAX_REQUEST_TIMEOUT`].
pub fn list_offsets<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    name: &str,
    timeout: Duration,
) -> Result<Vec<(TopicPartition, i64, Vec<u8>)>> {
    let owned = c_string(name)?;
    // SAFETY: the request outlives its call, and all that is read from the event is copied before it is freed.
    unsafe {
        let mut request = Owned(
            sys::rd_kafka_ListConsumerGroupOffsets_new(owned.as_ptr(), ptr::null()),
            sys::rd_kafka_ListConsumerGroupOffsets_destroy,
        );
        let event =
            admin_request(consumer.client(), "offsets", MAX_REQUEST_TIMEOUT, timeout, |handle, options, queue| {
                sys::rd_kafka_ListConsumerGroupOffsets(handle, &mut request.0, 1, options, queue)
            })?;
        let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(event.0).as_ref();
        let mut count = 0;
        let groups = result.map(|result| sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count));
        let group = *groups.filter(|_| count == 1).ok_or_else(|| unanswered("offsets"))?;
        let check = |code: RDKafkaErrorCode| match code {
            RDKafkaErrorCode::NoError => Ok(()),
            code => Err(classify_code(code, &format!("group {name}: {code}"))),
        };
        check(sys::rd_kafka_error_code(sys::rd_kafka_group_result_error(group)).into())?;
        let read = |element: &sys::rd_kafka_topic_partition_t| {
            check(element.err.into())?;
            let metadata = (!element.metadata.is_null())
                .then(|| slice::from_raw_parts(element.metadata.cast(), element.metadata_size).to_vec());
            Ok((
                TopicPartition { topic: text(element.topic).into(), number: element.partition },
                element.offset,
                metadata.unwrap_or_default(),
            ))
        };
        elements(sys::rd_kafka_group_result_partitions(group)).iter().map(read).collect()
    }
}

/// # Safety
/// The list is null, or lives for `'a`.
unsafe fn elements<'a>(list: *const sys::rd_kafka_topic_partition_list_t) -> &'a [sys::rd_kafka_topic_partition_t] {
    // SAFETY: a list holds as many elements as it counts.
    unsafe {
        list.as_ref()
            .filter(|list| list.cnt > 0)
            .map_or(&[], |list| slice::from_raw_parts(list.elems, list.cnt as usize))
    }
}

/// Returns how many brokers are up. A new client's `fetch_metadata` would first pause for 50 ms, and lists every topic.
pub fn count_brokers<C: ClientContext>(client: &Client<C>, timeout: Duration) -> Result<usize> {
    // SAFETY: the event outlives its result, of which only a count is read.
    unsafe {
        let event = admin_request(client, "its brokers", timeout, timeout * 2, |handle, options, queue| {
            sys::rd_kafka_DescribeCluster(handle, options, queue)
        })?;
        let result = sys::rd_kafka_event_DescribeCluster_result(event.0);
        if result.is_null() {
            return Err(unanswered("its brokers"));
        }
        let mut count = 0;
        sys::rd_kafka_DescribeCluster_result_nodes(result, &mut count);
        Ok(count)
    }
}

/// Describes topics with their ids, which no call of `rdkafka` gives. Topics that do not exist are left out.
pub fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    names: &[&str],
    timeout: Duration,
) -> Result<Vec<TopicInfo>> {
    let owned: Vec<CString> = names.iter().filter_map(|name| CString::new(*name).ok()).collect();
    let mut pointers: Vec<*const c_char> = owned.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: each object outlives the calls that use it, and all that is read from the event is copied before it is freed.
    unsafe {
        let topics = Owned(
            sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len()),
            sys::rd_kafka_TopicCollection_destroy,
        );
        let event = admin_request(client, "topics", timeout, timeout * 2, |handle, options, queue| {
            sys::rd_kafka_DescribeTopics(handle, topics.0, options, queue)
        })?;
        let result = sys::rd_kafka_event_DescribeTopics_result(event.0);
        if result.is_null() {
            return Err(unanswered("topics"));
        }
        let mut count = 0;
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let mut found = Vec::new();
        for description in (0..count).map(|index| *descriptions.add(index)) {
            let name = text(sys::rd_kafka_TopicDescription_name(description));
            match sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(description)).into() {
                RDKafkaErrorCode::NoError => {}
                RDKafkaErrorCode::UnknownTopicOrPartition => continue,
                code => return Err(classify_code(code, &format!("topic {name}: {code}"))),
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
