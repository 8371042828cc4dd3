"""boto3 against the node at $ENDPOINT. Debian 12's speaks Query, and reads the replies by Amazon's own model."""

import json
import os
import unittest

import boto3
from botocore.exceptions import ClientError

sqs = boto3.client("sqs", endpoint_url=os.environ["ENDPOINT"])


def create(name, **attributes):
    return sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]


def attribute(queue, name):
    return sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=[name])["Attributes"][name]


def receive(queue, **options):
    options = {"WaitTimeSeconds": 20, "MaxNumberOfMessages": 10, "AttributeNames": ["All"], "MessageAttributeNames": ["All"], **options}
    return sqs.receive_message(QueueUrl=queue, **options).get("Messages", [])


class Boto3(unittest.TestCase):
    def test_a_message_comes_back_as_it_was_sent(self):
        queue, body = create("whole"), "<a b='c'>\r\n&amp; + %20 \u00e9 \U0001f600 "
        attributes = {
            "text": {"DataType": "String.custom", "StringValue": "two\nlines"},
            "price": {"DataType": "Number", "StringValue": "1.5"},
            "photo": {"DataType": "Binary", "BinaryValue": bytes(range(256))},
        }
        sent = sqs.send_message(QueueUrl=queue, MessageBody=body, MessageAttributes=attributes)
        [got] = receive(queue)
        self.assertEqual((got["MessageId"], got["Body"], got["MessageAttributes"]), (sent["MessageId"], body, attributes))
        sqs.change_message_visibility(QueueUrl=queue, ReceiptHandle=got["ReceiptHandle"], VisibilityTimeout=0)
        [again] = receive(queue)
        self.assertEqual(again["Attributes"]["ApproximateReceiveCount"], "2")
        sqs.delete_message(QueueUrl=queue, ReceiptHandle=again["ReceiptHandle"])
        self.assertEqual(attribute(queue, "ApproximateNumberOfMessagesNotVisible"), "0")
        self.assertEqual(receive(queue, WaitTimeSeconds=0), [])

    def test_a_fifo_batch_keeps_its_order_and_a_bad_entry_fails_alone(self):
        queue = create("ordered.fifo", FifoQueue="true", ContentBasedDeduplication="true")
        entries = [{"Id": str(n), "MessageBody": str(n), "MessageGroupId": "g"} for n in range(9)]
        for _ in range(2):
            sent = sqs.send_message_batch(QueueUrl=queue, Entries=entries + [{"Id": "bad", "MessageBody": "late", "MessageGroupId": "g", "DelaySeconds": 1}])
            self.assertEqual((len(sent["Successful"]), [f["Id"] for f in sent["Failed"]]), (9, ["bad"]))
        got = receive(queue)
        self.assertEqual([m["Body"] for m in got], [e["MessageBody"] for e in entries])
        deleted = sqs.delete_message_batch(QueueUrl=queue, Entries=[{"Id": m["Body"], "ReceiptHandle": m["ReceiptHandle"]} for m in got])
        self.assertEqual(len(deleted["Successful"]), 9)

    def test_a_message_goes_to_its_dead_letter_queue(self):
        dead = create("dead")
        queue = create("dying", RedrivePolicy=json.dumps({"deadLetterTargetArn": attribute(dead, "QueueArn"), "maxReceiveCount": 1}))
        self.assertEqual(sqs.list_dead_letter_source_queues(QueueUrl=dead)["queueUrls"], [queue])
        sqs.send_message(QueueUrl=queue, MessageBody="poison")
        receive(queue, VisibilityTimeout=0)
        self.assertEqual(receive(queue, WaitTimeSeconds=0), [])
        self.assertEqual([m["Body"] for m in receive(dead)], ["poison"])

    def test_a_queue_from_creation_to_deletion(self):
        queue = sqs.create_queue(QueueName="brief", tags={"team": "a&b", "old": "x"})["QueueUrl"]
        sqs.untag_queue(QueueUrl=queue, TagKeys=["old"])
        self.assertEqual(sqs.list_queue_tags(QueueUrl=queue)["Tags"], {"team": "a&b"})
        sqs.set_queue_attributes(QueueUrl=queue, Attributes={"VisibilityTimeout": "7"})
        self.assertEqual(attribute(queue, "VisibilityTimeout"), "7")
        self.assertRaises(sqs.exceptions.QueueNameExists, create, "brief", VisibilityTimeout="8")
        self.assertEqual(sqs.list_queues(QueueNamePrefix="bri")["QueueUrls"], [queue])
        sqs.delete_queue(QueueUrl=queue)
        self.assertRaises(sqs.exceptions.QueueDoesNotExist, sqs.get_queue_url, QueueName="brief")

    def test_a_wrong_secret_is_refused(self):
        stranger = boto3.client("sqs", endpoint_url=os.environ["ENDPOINT"], aws_access_key_id="any", aws_secret_access_key="wrong")
        self.assertRaisesRegex(ClientError, "SignatureDoesNotMatch", stranger.list_queues)
