package sqs_test

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/testutil/slow"
	"github.com/detq/detq/internal/testutil/testcert"
	"github.com/detq/detq/internal/testutil/testport"
	"github.com/detq/detq/server"
)

func (r *rig) form(path, body string) *http.Request {
	return r.request(http.MethodPost, path, body, "Content-Type", "application/x-www-form-urlencoded")
}

func (r *rig) json(action, body string) *http.Request {
	return r.request(http.MethodPost, "/", body, "X-Amz-Target", "AmazonSQS."+action, "Content-Type", "application/x-amz-json-1.0")
}

func element(text, name string) string {
	return url.QueryEscape(regexp.MustCompile("<" + name + ">(.*?)<").FindStringSubmatch(text)[1])
}

// Celery posts to the queue's URL, with neither QueueUrl nor Version.
func TestEveryActionOverQuery(t *testing.T) {
	r := start(t)
	const q = "/123456789012/jobs"
	do := func(path, body string, wanted ...string) string {
		t.Helper()
		action, _, _ := strings.Cut(body, "&")
		return r.answers(r.form(path, "Action="+body), append(wanted, "200 OK", `!xmlns=""`,
			"<"+action+`Response xmlns="http://queue.amazonaws.com/doc/2012-11-05/">`, "<RequestId>")...)
	}
	do("/", "ListQueues", `/"></ListQueuesResult>`)
	do("/", "CreateQueue&QueueName=dead")
	do("/", "CreateQueue&QueueName=jobs&Attribute.1.Name=DelaySeconds&Attribute.1.Value=900&Tag.1.Key=a&Tag.1.Value=b", q+"</QueueUrl>")
	do("/", "GetQueueUrl&QueueName=jobs", q+"</QueueUrl>")
	do(q, "SetQueueAttributes&Attribute.Name=RedrivePolicy&Attribute.Value="+url.QueryEscape(policyFor("dead", 9)))
	do(q, "GetQueueAttributes&AttributeName.1=DelaySeconds", "<Attribute><Name>DelaySeconds</Name><Value>900</Value></Attribute></")
	do("/", "ListDeadLetterSourceQueues&QueueUrl=http://x/1/dead", q+"</QueueUrl>")
	do(q, "TagQueue&Tag.1.Key=c&Tag.1.Value=d")
	do(q, "UntagQueue&TagKey.1=a")
	do(q, "ListQueueTags", `/"><Tag><Key>c</Key><Value>d</Value></Tag></`)
	do(q, "AddPermission&Label=l&AWSAccountId.1=1&ActionName.1=*")
	do(q, "RemovePermission&Label=l")

	do(q, "SendMessage&MessageBody=hidden")
	do(q, "ReceiveMessage", `/"></ReceiveMessageResult>`)
	do(q, "SendMessage&MessageBody=a%0D%0Ab&DelaySeconds=0&MessageAttribute.1.Name=n&MessageAttribute.1.Value.DataType=Binary&MessageAttribute.1.Value.BinaryValue=%2Fw%3D%3D")
	do(q, "ReceiveMessage&VisibilityTimeout=0", "<Body>a&#xD;&#xA;b</Body>", "!<Attribute>", "!<MessageAttribute>")
	handle := element(do(q, "ReceiveMessage&MessageAttributeName.1=All&AttributeName.1=ApproximateReceiveCount",
		"<Name>n</Name><Value><BinaryValue>/w==</BinaryValue><DataType>Binary</DataType></Value>", "<Value>2</Value>"), "ReceiptHandle")
	do(q, "ChangeMessageVisibility&VisibilityTimeout=60&ReceiptHandle="+handle)
	do(q, strings.ReplaceAll("ChangeMessageVisibilityBatch&@.Id=x&@.VisibilityTimeout=60&@.ReceiptHandle="+handle, "@",
		"ChangeMessageVisibilityBatchRequestEntry.1"),
		"<Id>x</Id></ChangeMessageVisibilityBatchResultEntry>")
	do(q, "DeleteMessage&ReceiptHandle="+handle)
	do(q, strings.ReplaceAll("DeleteMessageBatch&@.1.Id=x&@.1.ReceiptHandle="+handle+"&@.2.Id=y&@.2.ReceiptHandle=z", "@",
		"DeleteMessageBatchRequestEntry"),
		"<Id>x</Id></DeleteMessageBatchResultEntry>",
		"<BatchResultErrorEntry><Id>y</Id><SenderFault>true</SenderFault><Code>ReceiptHandleIsInvalid</Code>")
	do("/1/dead", strings.ReplaceAll("SendMessageBatch&@.2.Id=y&@.2.MessageBody=2&@.10.Id=z&@.10.MessageBody=3&@.1.Id=x&@.1.MessageBody=1",
		"@", "SendMessageBatchRequestEntry"),
		`/"><Id>x</Id><MessageId>`, "eccbc87e4b5ce2fe28308fd9f2a7baf3</MD5OfMessageBody></SendMessageBatchResultEntry></")
	do("/1/dead", "ReceiveMessage&VisibilityTimeout=43200") // So the task cannot end.

	task := do("/", "StartMessageMoveTask&SourceArn="+arnOf("dead")+"&DestinationArn="+arnOf("jobs"))
	do("/", "ListMessageMoveTasks&SourceArn="+arnOf("dead"), "<ListMessageMoveTasksResultEntry><TaskHandle>", "<Status>RUNNING</Status>")
	do("/", "CancelMessageMoveTask&TaskHandle="+element(task, "TaskHandle"), "<ApproximateNumberOfMessagesMoved>")
	do(q, "PurgeQueue")
	r.answers(r.request(http.MethodGet, q+"?Action=DeleteQueue", ""), "200 OK")
	r.answers(r.form(q, "Action=PurgeQueue"), "400 Bad", "<Error><Type>Sender</Type><Code>AWS.SimpleQueueService.NonExistentQueue</Code>")
}

func TestTheShapeOfReplies(t *testing.T) {
	slow.Test(t)
	r := startWith(t, server.Config{SQSAccount: "000000000007"})
	r.answers(r.json("ListQueues", ""), "\n{}")
	elsewhere := r.json("CreateQueue", `{"QueueName":"jobs"}`)
	elsewhere.Host = "localhost:80"
	r.answers(elsewhere, `{"QueueUrl":"http://localhost:80/000000000007/jobs"}`)
	r.answers(r.json("SetQueueAttributes", `{"QueueUrl":"jobs","Attributes":{"ReceiveMessageWaitTimeSeconds":"20"}}`), "\n{}")
	r.answers(r.json("ReceiveMessage", `{"QueueUrl":"jobs","WaitTimeSeconds":0}`), "\n{}")
	r.answers(r.json("SendMessage", `{"QueueUrl":"jobs","MessageBody":"m","DelaySeconds":1}`), "200 OK")
	// This receive waits for the delayed message, because the queue has a default wait.
	r.answers(r.json("ReceiveMessage", `{"QueueUrl":"jobs","MessageAttributeNames":["All"]}`), `"Body":"m"`, "!null", "!Attributes")
	r.answers(r.json("PurgeQueue", `{"QueueUrl":"none"}`),
		"400 Bad", `"__type":"com.amazonaws.sqs#QueueDoesNotExist"`, "X-Amzn-Query-Error: AWS.SimpleQueueService.NonExistentQueue;Sender")
	for request, want := range map[*http.Request]string{
		r.json("Juggle", "{}"): "InvalidAction", r.json("ListQueues", "{"): "SerializationException",
		r.json("ListQueues", `{"MaxResults":"1"}`):                                               "SerializationException",
		r.json("SendMessage", `{"QueueUrl":"jobs","MessageBody":"\ud800"}`):                      "InvalidMessageContents",
		r.json("SendMessageBatch", `{"Entries":[`+strings.Repeat("{},", 9999)+`{}]}`):            "more than 5000 items",
		r.json("SendMessage", `{"MessageBody":"m"}`):                                             "MissingParameter",
		r.form("/", "Action=%zz"):                                                                "MalformedQueryString",
		r.form("/jobs", "Action=ReceiveMessage&WaitTimeSeconds=x"):                               "InvalidParameterValue",
		r.request(http.MethodGet, "/", ""):                                                       "MissingAction",
		r.request(http.MethodGet, "/jobs?Action=PurgeQueue", "", "Sec-Fetch-Site", "cross-site"): "AccessDenied",
	} {
		r.answers(request, want, "!200 OK")
	}
}

func TestALongBodyIsRefusedBeforeItIsSent(t *testing.T) {
	r := start(t)
	conn := ok(new(net.Dialer).DialContext(r.ctx, "tcp", strings.TrimPrefix(r.node.HTTPURL(), "http://")))
	defer func() { _ = conn.Close() }()
	ok(io.WriteString(conn, "POST / HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: AmazonSQS.SendMessageBatch\r\nContent-Length: 1000000000\r\n\r\n"))
	if answer := string(ok(io.ReadAll(conn))); !strings.Contains(answer, "BatchRequestTooLong") {
		t.Errorf("got %s", answer)
	}
	r.fails("InvalidParameterValue", errOf(r.SendMessage(r.ctx,
		&sqs.SendMessageInput{QueueUrl: r.create("jobs"), MessageBody: new(strings.Repeat("x", 2<<20))})))
}

func TestAClusterThatIsNotThereYetAnswers503(t *testing.T) {
	address := testport.Reserve(t)
	r := startWith(t, server.Config{Cluster: address, Join: []string{address}})
	r.answers(r.json("SendMessage", `{"QueueUrl":"jobs","MessageBody":"m"}`), "503 Service", "ServiceUnavailable;Receiver")
}

func someUsers() ([]server.User, error) {
	return []server.User{
		{Name: "root", Secret: "r/+=", Admin: true, Publish: []string{">"}, Consume: []string{">"}},
		{Name: "shop", Secret: "s", Publish: []string{"jobs"}},
		{Name: "janitor", Secret: "j", Consume: []string{"dead"}, Publish: []string{"jobs", "dead"},
			AdminTopics: []string{"jobs", "payroll"}},
	}, nil
}

func TestUsersAndTheirGrantsOverTLS(t *testing.T) {
	certs := ok(testcert.Write(t.TempDir()))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ok(os.ReadFile(certs.CA)))
	trusting := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	r := startWith(t, server.Config{Users: someUsers, TLSCert: certs.Cert, TLSKey: certs.Key}).as("root", "r/+=", trusting)
	shop := r.as("shop", "s", trusting)
	janitor := r.as("janitor", "j", trusting)
	dead := r.create("dead")
	q := r.create("jobs")
	payroll := r.create("payroll", "RedrivePolicy", policyFor("dead", 1))
	same(r, strings.HasPrefix(*q, "https://"), true)
	same(r, shop.create("jobs"), q)
	shop.send(q, "", "m")
	same(r, ok(shop.ListQueues(r.ctx, &sqs.ListQueuesInput{})).QueueUrls, []string{*q})
	for _, err := range []error{
		errOf(shop.ReceiveMessage(r.ctx, &sqs.ReceiveMessageInput{QueueUrl: q})),
		errOf(shop.SendMessage(r.ctx, &sqs.SendMessageInput{QueueUrl: payroll, MessageBody: q})),
		errOf(shop.CreateQueue(r.ctx, &sqs.CreateQueueInput{QueueName: new("new")})),
		errOf(shop.DeleteQueue(r.ctx, &sqs.DeleteQueueInput{QueueUrl: q})),
		shop.set(q, "DelaySeconds", "1"),
		janitor.set(q, "RedrivePolicy", policyFor("dead", 1)), // It could then read what it may not consume.
		errOf(janitor.StartMessageMoveTask(r.ctx, &sqs.StartMessageMoveTaskInput{SourceArn: new(arnOf("dead"))})),
		errOf(janitor.StartMessageMoveTask(r.ctx,
			&sqs.StartMessageMoveTaskInput{SourceArn: new(arnOf("dead")), DestinationArn: new(arnOf("payroll"))})),
	} {
		r.fails("AccessDenied", err)
	}
	r.fails("SignatureDoesNotMatch", errOf(r.as("root", "s", trusting).ListQueues(r.ctx, &sqs.ListQueuesInput{})))
	for _, name := range []string{"nobody", "."} {
		r.fails("InvalidClientTokenId", errOf(r.as(name, "s", trusting).ListQueues(r.ctx, &sqs.ListQueuesInput{})))
	}
	r.expect(dead, "")
}

func TestAForgedDeadLetterReachesNoOtherQueue(t *testing.T) {
	r := start(t)
	r.create("dead")
	r.create("jobs", "RedrivePolicy", policyFor("dead", 1))
	payroll := r.create("payroll")
	ok(r.sdk().Publish(r.ctx, client.Message{Topic: "dead", Body: []byte("m"),
		Headers: map[string][]string{"Detq-Origin": {"payroll/sqs/0/1"}}}))
	ok(r.StartMessageMoveTask(r.ctx, &sqs.StartMessageMoveTaskInput{SourceArn: new(arnOf("dead"))}))
	same(r, *r.awaitTask("dead").Status, "FAILED")
	r.expect(payroll, "")
}

func TestSignatures(t *testing.T) {
	r := startWith(t, server.Config{Users: someUsers})
	r.as("root", "r/+=", http.DefaultClient).create("jobs")
	signer := v4.NewSigner()
	keys := keysOf("shop", "s")
	now := time.Now()
	sum := func(body string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(body))) }
	const path, body = "/123456789012/jobs", "Action=SendMessage&MessageBody=m"
	for want, c := range map[string]struct {
		service, signedBody, host string
		age                       time.Duration
	}{
		"200 OK": {"sqs", body, "proxy.example", 0}, "signature does not match": {"sqs", body + "x", "proxy.example", 0},
		"no proxy changes the Host": {"sqs", body, "other.example", 0},
		"the service sqs":           {"s3", body, "proxy.example", 0}, "403 Forbidden": {"sqs", body, "proxy.example", -time.Hour},
		"SignatureDoesNotMatch": {"sqs", body, "proxy.example", time.Hour},
		"correct the clock":     {"sqs", body, "proxy.example", -time.Hour},
	} {
		request := r.form(path, body)
		request.Host = c.host
		r.check(signer.SignHTTP(r.ctx, keys, request, sum(c.signedBody), c.service, "us-east-1", now.Add(-c.age)))
		request.Host = "proxy.example"
		r.answers(request, want)
	}
	r.answers(r.form(path, body), "403", "MissingAuthenticationToken")
	for age, want := range map[time.Duration]string{time.Hour: "200 OK", 3 * time.Hour: "RequestExpired"} {
		request := r.request(http.MethodGet, path+"?X-Amz-Expires=7200&Action=SendMessage&MessageBody=a%20b%2B*~", "")
		signed, _, err := signer.PresignHTTP(r.ctx, keys, request, sum(""), "sqs", "us-east-1", now.Add(-age))
		r.check(err)
		signed = strings.TrimPrefix(signed, r.node.HTTPURL())
		r.answers(r.request(http.MethodGet, signed, ""), want)
		r.answers(r.request(http.MethodGet, signed+"&DelaySeconds=1", ""), "!200 OK")
		r.answers(r.request(http.MethodGet, signed, "", "X-Amz-Target", "AmazonSQS.ListQueues"), "IncompleteSignature")
	}
}

func TestURLsKeepTheSchemeOfAProxyThatEndsTLS(t *testing.T) {
	r := start(t)
	r.create("jobs")
	r.answers(r.request(http.MethodGet, "/?Action=GetQueueUrl&QueueName=jobs", "", "X-Forwarded-Proto", "https"),
		"<QueueUrl>https://127.0.0.1:")
}

func TestAnSDKWithASkewedClockCorrectsIt(t *testing.T) {
	node := &fakeNode{queue: api.Definition{Name: "jobs"}, ahead: time.Hour, secrets: map[access.User]string{"any": "key"}}
	r := node.start(t)
	ok(r.ListQueues(r.ctx, &sqs.ListQueuesInput{}, func(o *sqs.Options) {
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) { o.MaxBackoff = time.Millisecond })
	}))
}

func TestABatchWithoutFailuresListsNone(t *testing.T) {
	r := start(t)
	q := r.create("jobs")
	r.answers(r.json("SendMessageBatch", `{"QueueUrl":"jobs","Entries":[{"Id":"a","MessageBody":"a"}]}`), `"Successful":[{`, "!Failed")
	entries := fmt.Sprintf(`{"QueueUrl":"jobs","Entries":[{"Id":"a","VisibilityTimeout":60,"ReceiptHandle":%q}]}`,
		*r.expect(q, "a")[0].ReceiptHandle)
	for _, action := range []string{"ChangeMessageVisibilityBatch", "DeleteMessageBatch"} {
		r.answers(r.json(action, entries), `"Successful":[{`, "!Failed")
	}
}

func TestAQueuesURLIsNoEndpointForAllQueues(t *testing.T) {
	r := start(t)
	r.create("jobs")
	const q = "/123456789012/jobs"
	r.answers(r.form(q, "Action=CreateQueue&QueueName=other"), "400 Bad", "<Code>InvalidAction</Code>")
	r.answers(r.form(q, "Action=ListQueues"), "400 Bad", "<Code>InvalidAction</Code>")
	r.answers(r.form(q, "Action=GetQueueUrl&QueueName=jobs"), "200 OK")
	r.answers(r.form("/behind/a-proxy/", "Action=ListQueues"), "200 OK", "!other")
	for _, accepted := range []string{"*/*", "application/json"} {
		r.answers(r.request(http.MethodGet, q, "", "Accept", accepted), "404 Not", "text/xml", "<UnknownOperationException/>")
	}
}

func TestQueryAnswersInJSONIfThatIsPreferred(t *testing.T) {
	r := start(t)
	do := func(query string, wanted ...string) {
		t.Helper()
		text := r.answers(r.request(http.MethodGet, "/?QueueUrl=jobs&Action="+query, "", "Accept", "application/json, text/plain, */*"),
			append(wanted, "Content-Type: application/json", `"RequestId":"`)...)
		_, body, _ := strings.Cut(text, "\n{")
		same(r, json.Valid([]byte("{"+body)), true)
	}
	do("ListQueues", `{"ListQueuesResponse":{"ListQueuesResult":{"queueUrls":null},"ResponseMetadata":{`)
	do("CreateQueue&QueueName=jobs&Tag.1.Key=a&Tag.1.Value=b", `"CreateQueueResult":{"QueueUrl":"http`)
	do("ListQueues", `"ListQueuesResult":{"queueUrls":["http`, "!QueueUrls")
	do("ListQueueTags", `{"Tags":[{"Key":"a","Value":"b"}]}`)
	do("GetQueueAttributes&AttributeName.1=DelaySeconds", `"GetQueueAttributesResult":{"Attributes":[{"Name":"DelaySeconds","Value":"0"}]}`)
	do("ReceiveMessage", `"ReceiveMessageResult":{"messages":null}`)
	do("SendMessage&MessageBody=m&MessageAttribute.1.Name=n&MessageAttribute.1.Value.DataType=String&MessageAttribute.1.Value.StringValue=v", `{"MessageId":"`)
	do("ReceiveMessage&MessageAttributeName.1=All&AttributeName.1=ApproximateReceiveCount", `{"messages":[{`, `"Body":"m"`, `!"Messages"`,
		`"Attributes":[{"Name":"ApproximateReceiveCount","Value":"1"}]`,
		`"MessageAttributes":[{"Name":"n","Value":{"DataType":"String","StringValue":"v"}}]`)
	do("DeleteQueue", `{"DeleteQueueResponse":{"ResponseMetadata":{`)
	do("PurgeQueue", "400 Bad", `{"Error":{"Type":"Sender","Code":"AWS.SimpleQueueService.NonExistentQueue","Message":"`)
	r.answers(r.request(http.MethodGet, "/?Action=ListQueues", "", "Accept", "text/xml, application/json"), "<ListQueuesResponse")
}
